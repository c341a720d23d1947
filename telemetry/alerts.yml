# Prometheus alerts for semel. Add this file to rule_files. docs/telemetry.md explains each.
groups:
  - name: semel
    rules:
      - alert: SemelMessageStuck
        expr: |
          max by (job, semel_consumer) (semel_oldest_unfinished_seconds) > 60
            unless on (job, semel_consumer) (semel_paused > 0 or semel_outages > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A message of {{ $labels.semel_consumer }} has been unfinished for {{ $value | humanizeDuration }}"
          description: "`semel status --quick --name {{ $labels.semel_consumer }}` names the message and its error."

      - alert: SemelFallingBehind
        expr: |
          sum by (job, semel_consumer) (semel_lag) > 100
            and sum by (job, semel_consumer) (semel_lag)
              > 300 * sum by (job, semel_consumer) (rate(semel_messages_total{semel_outcome!~"failed|busy|snoozed"}[5m]))
            unless on (job, semel_consumer) (semel_paused > 0 or semel_outages > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.semel_consumer }} has {{ $value | humanize }} unfinished messages, over five minutes of work"
          description: "Add instances, or raise Concurrency or Rate. `semel status --quick` shows whether a message holds it up."

      - alert: SemelOutage
        expr: max by (job, semel_consumer) (semel_outages) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.semel_consumer "The store" }} is in an outage'
          description: "The readiness probe and the log say what is down. Nothing is lost meanwhile."

      - alert: SemelNotRunning
        expr: |
          count by (job, semel_consumer) (max_over_time(semel_lag[6h]))
            unless count by (job, semel_consumer) (semel_lag)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No instance of {{ $labels.semel_consumer }} reports any more"
          description: "Its lag is unknown. Start it, or see why it isn't scraped."

      - alert: SemelLeftPaused
        expr: max by (job, semel_consumer) (semel_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.semel_consumer }} has been paused for an hour"
          description: "`semel status --quick` gives the reason, and `semel resume` ends the pause."

      - alert: SemelLanesParked
        expr: max by (job, semel_consumer) (semel_lanes_parked) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Dead letters have closed {{ $value }} lanes of {{ $labels.semel_consumer }}"
          description: "Mend the cause, then `semel dlq replay --all`."

      - alert: SemelDeadLetters
        expr: sum by (job, semel_consumer) (increase(semel_messages_total{semel_outcome=~"dead_letter|mismatch"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.semel_consumer }} has new dead letters"
          description: "Look with `semel ui` or `semel dlq list`, mend the cause, and replay them."

      - alert: SemelMessagesLost
        expr: sum by (job, semel_consumer) (increase(semel_messages_lost_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker dropped messages before {{ $labels.semel_consumer }} had handled them"
          description: "The log has their positions and the cause. Have them sent again, and let the broker keep more."

      - alert: SemelWorkMayHaveRepeated
        expr: increase(semel_leases_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost a lease, so its work may have run twice"
          description: "Look for a stall or a cut-off store, and raise Lease."

      - alert: SemelOutboxStuck
        expr: max by (job, semel_outbox) (semel_outbox_oldest_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An event in {{ $labels.semel_outbox }} has been unsent for {{ $value | humanizeDuration }}"
          description: "`semel outbox status` names the relay, and `semel outbox list` the events that have failed."

      - alert: SemelOutboxRefused
        expr: max by (job, semel_outbox) (semel_outbox_refused) > 0
        labels: {severity: warning}
        annotations:
          summary: "The broker refused {{ $value }} events of {{ $labels.semel_outbox }}"
          description: "`semel outbox list` says why. Then retry or discard them."

      - alert: SemelRetentionIsClose
        expr: histogram_quantile(0.999, sum by (job, semel_consumer, le) (rate(semel_duplicate_age_seconds_bucket[1d]))) > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.semel_consumer }} gets duplicates that are over three days old"
          description: "Raise Retention, which is 7 days by default."

      - alert: SemelKeylessMessages
        expr: sum by (job, semel_consumer) (rate(semel_messages_total{semel_key_origin="position"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.semel_consumer }} gets messages with no key"
          description: "Have the producer send an Idempotency-Key, or its resends run twice."

      - alert: SemelPurgingLags
        expr: semel_purge_lag_seconds > 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Expired records stay in the store for over an hour"
          description: "Run `semel purge`, and look at the database's load."
