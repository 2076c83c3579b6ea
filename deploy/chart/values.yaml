image:
  # Required. Build the image from the Dockerfile, and push it where your nodes can pull it.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Who installs and updates the CRDs: chart, daemon or none. Nobody ever deletes them.
crdOwner: chart
# Manage only this namespace's jobs, with no right to write in any other. Empty means all.
watchNamespace: ""
# Serve the Paddle operator's TrainingJobs. Turn it off while that operator still runs.
trainingJobs: true
# Serve Kubeflow's TrainJobs, where Kubeflow's own controller does not run.
trainJobs: false
# Let the built-in view, edit and admin roles cover jobs.
userRoles: true
# Show a node autoscaler what waiting jobs need, with placeholder pods of a PriorityClass that the chart makes.
showDemand: false

# Flags of `bellows run`. Null leaves the daemon's default.
maxLoad: null
policy: null
scaleCooldown: null
regrowDelay: null
pauseLongJobs: null
restartLimit: null
autoclean: null
growNodeSelector: null
topologyLabels: null
apiQps: null
workers: null
logLevel: null
logFormat: null
storageClass: null
defaultStorageSize: null
# Any other flags, such as [--reserve-after=10m].
extraArgs: []
# For flags whose values come from a Secret, and for the files that flags name.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Sedna's jobs: see docs/edge.md.
edge:
  enabled: false
  # No TLS and no enrolment, as Sedna's own local controller needs.
  open: false
  # Of the hub's Service: Headless, ClusterIP, NodePort or LoadBalancer.
  serviceType: Headless
  agent:
    enabled: true
    # It needs the privileged Pod Security level. Empty means the release's namespace.
    namespace: ""
    # HOST:PORT, for nodes that cannot reach the Service by its name.
    hub: ""
    # The folders of each node that datasets, models and outputs may be in. It sees no others but its own.
    roots: [/srv/edge]
    # Empty means node-role.kubernetes.io/edge="".
    nodeSelector: {}
    tolerations: []
    # For its other flags, and TZ for the triggers' timers.
    env: []
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}

# One leads; the others stand by.
replicas: 2
# For up to 1,000 jobs and 30,000 pods.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
# Null lets the platform choose. On OpenShift, so does this default.
runAsUser: 65532
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}

metrics:
  # The edge hub listens here too. Use "[::]" where pods have only IPv6 addresses.
  host: 0.0.0.0
  port: 9810
# These two need the Prometheus Operator, with the labels that its Prometheus selects.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
