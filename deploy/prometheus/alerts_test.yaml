# promtool test rules alerts_test.yaml
# The instance "bad" has each fault in turn, and "good" comes close to it.
rule_files: [alerts.yaml]
tests:
  - name: a server that stays down
    interval: 1m
    input_series:
      - {series: 'up{job="hallpass", instance="bad"}', values: 0x5}
      - {series: 'up{job="hallpass", instance="good"}', values: 1 1 1 1 0 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname="HallpassDown"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HallpassDown", instance="bad"}', value: 1}
  - name: no server at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname="HallpassDown"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HallpassDown"}', value: 1}
  - name: not ready for longer than a restart
    interval: 1m
    input_series:
      - {series: 'hallpass_ready{instance="bad"}', values: 0x5}
      - {series: 'hallpass_ready{instance="good"}', values: 1 1 1 1 1 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HallpassNotReady", instance="bad"}', value: 1}
  - name: a full disk raises one alert
    interval: 1m
    input_series:
      - {series: 'hallpass_ready{instance="bad"}', values: 0x5}
      - {series: 'hallpass_audit_writable{instance="bad"}', values: 0x5}
      - {series: 'hallpass_audit_writable{instance="good"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HallpassAuditUnwritable", instance="bad"}', value: 1}
  - name: a slow disk
    interval: 1m
    input_series:
      - {series: 'hallpass_audit_lag_seconds{instance="bad"}', values: 9x5}
      - {series: 'hallpass_audit_lag_seconds{instance="good"}', values: 0 0 0 0 0 9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HallpassAuditLagging", instance="bad"}', value: 1}
  - name: overload, now and long ago
    interval: 1m
    input_series:
      - {series: 'hallpass_decisions_total{instance="bad", reason="overloaded", verdict="error"}', values: 0x8 1 1}
      - {series: 'hallpass_decisions_total{instance="good", reason="overloaded", verdict="error"}', values: 0 1x9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HallpassOverloaded", instance="bad"}', value: 1}
  - name: failing look-ups
    interval: 1m
    input_series:
      - {series: 'hallpass_decisions_total{instance="bad", reason="dns_timeout", verdict="error"}', values: 0+30x15}
      - {series: 'hallpass_decisions_total{instance="bad", reason="allowed", verdict="allow"}', values: 0+70x15}
      - {series: 'hallpass_decisions_total{instance="good", reason="dns_failed", verdict="error"}', values: 0+10x15}
      - {series: 'hallpass_decisions_total{instance="good", reason="allowed", verdict="allow"}', values: 0+90x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="HallpassDnsFailing", instance="bad"}', value: 1}
  - name: slow cuts
    interval: 1m
    input_series:
      - {series: 'hallpass_revoke_duration_seconds_bucket{instance="bad", le="0.25"}', values: 0+9x5}
      - {series: 'hallpass_revoke_duration_seconds_bucket{instance="bad", le="1"}', values: 0+10x5}
      - {series: 'hallpass_revoke_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+10x5}
      - {series: 'hallpass_revoke_duration_seconds_bucket{instance="good", le="0.25"}', values: 0+10x5}
      - {series: 'hallpass_revoke_duration_seconds_bucket{instance="good", le="+Inf"}', values: 0+10x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HallpassSlowRevocation", instance="bad"}', value: 1}
  - name: one request for metadata, and one fronted tunnel
    interval: 1m
    input_series:
      - {series: 'hallpass_decisions_total{instance="bad", reason="metadata_blocked", verdict="deny"}', values: 0 0 1}
      - {series: 'hallpass_decisions_total{instance="bad", reason="sni_mismatch", verdict="deny"}', values: 0 0 1}
      - {series: 'hallpass_decisions_total{instance="good", reason="host_not_allowed", verdict="deny"}', values: 0 0 1}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="HallpassEscapeAttempt", instance="bad"}', value: 1}
          - {labels: '{alertname="HallpassTunnelMisuse", instance="bad"}', value: 1}
  - name: many denials, which a first 407 is not
    interval: 1m
    input_series:
      - {series: 'hallpass_decisions_total{instance="bad", reason="host_not_allowed", verdict="deny"}', values: 0+600x15}
      - {series: 'hallpass_decisions_total{instance="good", reason="token_missing", verdict="deny"}', values: 0+600x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", alertname!="HallpassDown"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="HallpassManyDenials", instance="bad"}', value: 1}
