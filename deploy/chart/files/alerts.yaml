# A Prometheus rules file. It expects the scrape job to be named bellows.
groups:
- name: bellows
  rules:
  - alert: BellowsHasNoLeader
    expr: absent(bellows_leader{job="bellows"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica leads. Trainers run on, but no job starts, resizes or restarts.
  - alert: BellowsReplicaIsDown
    expr: up{job="bellows"} == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} does not answer, so there may be no standby."
  # Other refusals are everyday answers: a conflict, a quota, a template that is not valid.
  - alert: BellowsRequestsFail
    expr: |
      sum by (job) (rate(bellows_api_requests_total{job="bellows", code=~"none|401|429|5.."}[5m]))
        / sum by (job) (rate(bellows_api_requests_total{job="bellows"}[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of requests to the API server fail."
  - alert: BellowsPlansSlowly
    expr: rate(bellows_plan_seconds_sum{job="bellows"}[5m]) / rate(bellows_plan_seconds_count{job="bellows"}[5m]) > 2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "A plan takes {{ $value | humanizeDuration }}. Give the daemon more CPU."
  - alert: BellowsFallsBehind
    expr: bellows_queue_depth{job="bellows"} > 100
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} jobs wait for a worker. Raise --api-qps or --workers."
  - alert: BellowsTrainersDoNotStart
    expr: |
      bellows_trainers{job="bellows", state="running"}
        < ignoring (state) 0.8 * bellows_trainers{job="bellows", state="desired"}
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Over a fifth of the admitted trainers are not running. Their jobs' statuses say why.
  - alert: BellowsJobWaitsLong
    expr: bellows_longest_wait_seconds{job="bellows"} > 6 * 3600
    labels: {severity: info}
    annotations:
      summary: "A job has waited for {{ $value | humanizeDuration }}. Its status says why."
