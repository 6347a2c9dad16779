# Prometheus rules for gpuwarden, scraped as job="gpuwarden".
groups:
  - name: gpuwarden
    rules:
      # increase() cannot see a finding that came before a new process's first scrape.
      - alert: GpuwardenCriticalFinding
        expr: |
          increase(gpuwarden_findings_total{severity="critical"}[10m]) > 0
          or gpuwarden_findings_total{severity="critical"} > 0
            and ignoring (severity) time() - process_start_time_seconds < 600
        labels: {severity: critical}
        annotations:
          summary: "A critical finding on {{ $labels.instance }}. Run `gpuwarden findings` there."
      - alert: GpuwardenHighFinding
        expr: |
          increase(gpuwarden_findings_total{severity="high"}[10m]) > 0
          or gpuwarden_findings_total{severity="high"} > 0
            and ignoring (severity) time() - process_start_time_seconds < 600
        labels: {severity: warning}
        annotations:
          summary: "A finding of high severity on {{ $labels.instance }}. Run `gpuwarden findings` there."
      - alert: GpuwardenDown
        expr: up{job="gpuwarden"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "gpuwarden on {{ $labels.instance }} does not answer, so the node may be unwatched."
      - alert: GpuwardenAbsent
        expr: absent(up{job="gpuwarden"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus knows no gpuwarden. Silence this while the cluster has no GPU node.
      - alert: GpuwardenStalled
        expr: timestamp(gpuwarden_last_progress_timestamp_seconds) - gpuwarden_last_progress_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "gpuwarden on {{ $labels.instance }} has stopped reading its sensor."
      - alert: GpuwardenRestarting
        expr: changes(process_start_time_seconds{job="gpuwarden"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "gpuwarden on {{ $labels.instance }} keeps restarting. Look at its log and its memory limit."
      - alert: GpuwardenLosingRecords
        expr: increase(gpuwarden_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "gpuwarden on {{ $labels.instance }} lost records. gpuwarden_losses_total has the cause."
      - alert: GpuwardenDestinationDown
        expr: gpuwarden_destination_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Findings on {{ $labels.instance }} are not reaching {{ $labels.destination }}."
      - alert: GpuwardenDeliveryBehind
        expr: gpuwarden_delivery_backlog > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1,000 findings on {{ $labels.instance }} wait for {{ $labels.destination }}."
      - alert: GpuwardenCannotWrite
        expr: gpuwarden_component_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpuwarden on {{ $labels.instance }} cannot write its {{ $labels.component }}. Is the disk full?"
      - alert: GpuwardenReloadFailed
        expr: gpuwarden_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpuwarden on {{ $labels.instance }} refused its new configuration, and runs on the old."
