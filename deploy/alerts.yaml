groups:
  - name: tardis-condor
    rules:
      - alert: TardisCondorDown
        expr: up{job="tardis-condor"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The daemon does not answer.}
      - alert: TardisCondorDataStale
        expr: tardis_condor_data_fresh == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: No collector answers. Drones are held on their last known state.}
      - alert: TardisCondorCollectorDown
        expr: tardis_condor_collector_up == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Collector {{ $labels.collector }} does not answer."}
      - alert: TardisCondorCollectorRestarting
        expr: resets(tardis_condor_collector_uptime_seconds[1h]) > 2
        labels: {severity: warning}
        annotations: {summary: "Collector {{ $labels.collector }} keeps restarting."}
      - alert: TardisCondorStatusUnknown
        expr: tardis_condor_drones{status="Unknown"} > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Some drones are neither listed nor confirmed gone.}
      - alert: TardisCondorDrainsFailing
        expr: increase(tardis_condor_drains_total{outcome="failed"}[30m]) > 2
        labels: {severity: warning}
        annotations: {summary: Drains fail. Run tardis-condor check.}
      - alert: TardisCondorSiteDown
        expr: tardis_condor_site_up == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The schedd of site {{ $labels.site }} does not answer."}
      - alert: TardisCondorPilotsFailing
        expr: tardis_condor_breaker_open == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pilots keep failing at site {{ $labels.site }}."}
