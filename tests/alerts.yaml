# For `promtool test rules`. Each alert stays quiet through an hour of health, and fires once its trouble has lasted.
rule_files: [../deploy/chart/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'bellows_leader{job="bellows", instance="a"}', values: 1x60 0x60}
  - {series: 'bellows_leader{job="bellows", instance="b"}', values: 0x120}
  - {series: 'up{job="bellows", instance="b"}', values: 1x60 0x60}
  - {series: 'bellows_api_requests_total{job="bellows", code="200"}', values: 0+60x120}
  - {series: 'bellows_api_requests_total{job="bellows", code="409"}', values: 0+120x120}
  - {series: 'bellows_api_requests_total{job="bellows", code="none"}', values: 0x60 60+60x60}
  - {series: 'bellows_plan_seconds_count{job="bellows"}', values: 0+10x120}
  - {series: 'bellows_plan_seconds_sum{job="bellows"}', values: 0+1x60 90+30x60}
  - {series: 'bellows_queue_depth{job="bellows"}', values: 0x50 900x5 0x3 500x60}
  - {series: 'bellows_trainers{job="bellows", state="desired"}', values: 100x120}
  - {series: 'bellows_trainers{job="bellows", state="running"}', values: 90x60 50x60}
  - {series: 'bellows_longest_wait_seconds{job="bellows"}', values: 18000+60x120}
  promql_expr_test:
  - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
    eval_time: 1h
    exp_samples: []
  alert_rule_test:
  - alertname: BellowsHasNoLeader
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "No replica leads. Trainers run on, but no job starts, resizes or restarts."}
  - alertname: BellowsReplicaIsDown
    eval_time: 80m
    exp_alerts:
    - exp_labels: {severity: warning, job: bellows, instance: b}
      exp_annotations: {summary: "b does not answer, so there may be no standby."}
  - alertname: BellowsRequestsFail
    eval_time: 85m
    exp_alerts:
    - exp_labels: {severity: warning, job: bellows}
      exp_annotations: {summary: 25% of requests to the API server fail.}
  - alertname: BellowsPlansSlowly
    eval_time: 85m
    exp_alerts:
    - exp_labels: {severity: warning, job: bellows}
      exp_annotations: {summary: A plan takes 3s. Give the daemon more CPU.}
  - alertname: BellowsFallsBehind
    eval_time: 80m
    exp_alerts:
    - exp_labels: {severity: warning, job: bellows}
      exp_annotations: {summary: 500 jobs wait for a worker. Raise --api-qps or --workers.}
  - alertname: BellowsTrainersDoNotStart
    eval_time: 95m
    exp_alerts:
    - exp_labels: {severity: warning, job: bellows}
      exp_annotations: {summary: Over a fifth of the admitted trainers are not running. Their jobs' statuses say why.}
  - alertname: BellowsJobWaitsLong
    eval_time: 2h
    exp_alerts:
    - exp_labels: {severity: info, job: bellows}
      exp_annotations: {summary: A job has waited for 7h 0m 0s. Its status says why.}
# With every replica gone there is no series at all.
- alert_rule_test:
  - alertname: BellowsHasNoLeader
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "No replica leads. Trainers run on, but no job starts, resizes or restarts."}
