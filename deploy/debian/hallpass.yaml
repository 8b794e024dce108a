# Every key is described in /usr/share/doc/hallpass/docs/configuration.md.
# After a change: systemctl reload hallpass
#
# Every user's hallpass commands read this file, so keep it readable and keep secrets in files of their own.

listen: 127.0.0.1:3128
state_dir: /var/lib/hallpass

admin:
  # Members of this group may issue and revoke any grant, as root may.
  group: hallpass

#policy:
#  max_ttl: 8h
#  ceiling: ["*.example.com", preset:pypi]
#  deny: [paste.example.com]
#  internal:
#    - {hosts: ["*.corp.example.com"], networks: [10.20.0.0/16]}

#profiles:
#  python-build: {allow: [preset:pypi], ttl: 30m}

#inspect:
#  enabled: true
#  trust_dir: /run/hallpass-trust

#audit:
#  compress: true
#  keep: 90d

#metrics:
#  listen: 127.0.0.1:9464
