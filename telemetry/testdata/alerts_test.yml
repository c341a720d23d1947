# Input for `promtool test rules`. Each case lists every alert that fires.
rule_files: [../alerts.yml]
tests:
  - name: a pause or an outage is not reported as a stuck message too
    interval: 1m
    input_series:
      - {series: 'semel_oldest_unfinished_seconds{job="j",semel_consumer="paused"}', values: 0+60x70}
      - {series: 'semel_paused{job="j",semel_consumer="paused"}', values: 1x70}
      - {series: 'semel_oldest_unfinished_seconds{job="j",semel_consumer="down"}', values: 0+60x70}
      - {series: 'semel_outages{job="j",semel_consumer="down"}', values: 1x70}
    promql_expr_test:
      - expr: &firing count by (alertname, semel_consumer) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SemelOutage",semel_consumer="down"}', value: 1}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="SemelOutage",semel_consumer="down"}', value: 1}
          - {labels: '{alertname="SemelLeftPaused",semel_consumer="paused"}', value: 1}

  - name: lag is judged by the time that it stands for
    interval: 1m
    input_series:
      - {series: 'semel_lag{job="j",semel_consumer="slow"}', values: 5000x20}
      - {series: 'semel_messages_total{job="j",semel_consumer="slow",semel_outcome="handled"}', values: 0+60x20}
      - {series: 'semel_messages_total{job="j",semel_consumer="slow",semel_outcome="failed"}', values: 0+60000x20}
      - {series: 'semel_lag{job="j",semel_consumer="fast"}', values: 5000x20}
      - {series: 'semel_messages_total{job="j",semel_consumer="fast",semel_outcome="handled"}', values: 0+60000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SemelFallingBehind",semel_consumer="slow"}', value: 1}

  - name: a consumer that has gone is missed, and one that was deployed again is not
    interval: 1m
    input_series:
      - {series: 'semel_lag{job="j",instance="a",semel_consumer="gone"}', values: 0 0 stale}
      - {series: 'semel_lag{job="j",instance="a",semel_consumer="deployed"}', values: 0 0 stale}
      - {series: 'semel_lag{job="j",instance="b",semel_consumer="deployed"}', values: _ _ _ 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SemelNotRunning",semel_consumer="gone"}', value: 1}

  - name: what waits for an operator
    interval: 1m
    input_series:
      - {series: 'semel_lanes_parked{job="j",semel_consumer="c"}', values: 2x10}
      - {series: 'semel_messages_total{job="j",semel_consumer="c",semel_outcome="mismatch",semel_key_origin="position"}', values: 0 0 1x8}
      - {series: 'semel_messages_lost_total{job="j",semel_consumer="c"}', values: 0 0 1x8}
      - {series: 'semel_leases_lost_total{job="j"}', values: 0 0 1x8}
      - {series: 'semel_outbox_oldest_seconds{job="j",semel_outbox="o"}', values: 0+60x10}
      - {series: 'semel_outbox_refused{job="j",semel_outbox="o"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="SemelLanesParked",semel_consumer="c"}', value: 1}
          - {labels: '{alertname="SemelDeadLetters",semel_consumer="c"}', value: 1}
          - {labels: '{alertname="SemelKeylessMessages",semel_consumer="c"}', value: 1}
          - {labels: '{alertname="SemelMessagesLost",semel_consumer="c"}', value: 1}
          - {labels: '{alertname="SemelWorkMayHaveRepeated"}', value: 1}
          - {labels: '{alertname="SemelOutboxStuck"}', value: 1}
          - {labels: '{alertname="SemelOutboxRefused"}', value: 1}
