# For servers with metrics.listen, scraped as the job "hallpass".
groups:
  - name: hallpass-service
    rules:
      - alert: HallpassDown
        expr: up{job="hallpass"} == 0 or absent(up{job="hallpass"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: hallpass does not answer, so its sandboxes have no network.
      - alert: HallpassNotReady
        expr: hallpass_ready == 0 unless hallpass_audit_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The server is not ready. `hallpass health` prints the cause.
      - alert: HallpassAuditUnwritable
        expr: hallpass_audit_writable == 0
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written, so every request is refused. Check the disk.
      - alert: HallpassAuditLagging
        expr: hallpass_audit_lag_seconds > 5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Records wait more than 5 s for the disk, and a power cut would lose them.
      - alert: HallpassOverloaded
        expr: increase(hallpass_decisions_total{reason="overloaded"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The server refuses requests for lack of capacity.
      - alert: HallpassDnsFailing
        expr: |
          sum without (reason, verdict) (rate(hallpass_decisions_total{reason=~"dns_failed|dns_timeout"}[5m]))
            / sum without (reason, verdict) (rate(hallpass_decisions_total{verdict=~"allow|error"}[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the allowed requests fail in DNS.
      - alert: HallpassSlowRevocation
        expr: histogram_quantile(0.99, rate(hallpass_revoke_duration_seconds_bucket[10m])) > 0.25
        labels: {severity: warning}
        annotations:
          summary: Connections outlive their access by more than 250 ms.

  - name: hallpass-tasks
    rules:
      - alert: HallpassEscapeAttempt
        expr: increase(hallpass_decisions_total{reason=~"metadata_blocked|secret_in_request"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A task was stopped. `hallpass audit search --reason {{ $labels.reason }}` names it.
      - alert: HallpassTunnelMisuse
        expr: increase(hallpass_decisions_total{reason=~"sni_mismatch|host_mismatch|source_not_allowed"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A tunnel or a token was misused. `hallpass audit search --reason {{ $labels.reason }}` says by whom.
      - alert: HallpassManyDenials
        # Several clients send their token only after a first refusal.
        expr: sum without (reason) (rate(hallpass_decisions_total{verdict="deny", reason!="token_missing"}[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than five requests a second are denied. `hallpass audit summary` groups them.
