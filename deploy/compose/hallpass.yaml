listen:
  - {address: "0.0.0.0:3128", advertise: "hallpass:3128"}
state_dir: /var/lib/hallpass
grants:
  - task: agent
    allow: [example.com]
    ttl: 2h
    env_file: /run/hallpass/agent.env
