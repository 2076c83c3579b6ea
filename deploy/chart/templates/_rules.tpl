{{- /* What the daemon needs in the whole cluster, whichever jobs it manages. */}}
{{- define "bellows.clusterRules" -}}
# Every pod counts as load.
- apiGroups: [""]
  resources: [nodes, pods]
  verbs: [list, watch]
# So do the devices of dynamic resource allocation.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
  verbs: [list, watch]
# A volume can tie a job to some nodes.
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, storageclasses]
  verbs: [get]
- apiGroups: [bellows.dev]
  resources: [teams]
  verbs: [list, watch]
{{- if and .Values.trainingJobs .Values.watchNamespace }}
# A TrainingJob's pods are told the API server's address.
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get]
{{- end }}
{{- if .Values.trainJobs }}
# Kubeflow's CRDs are created only if they are missing.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  - clustertrainingruntimes.trainer.kubeflow.org
  - trainingruntimes.trainer.kubeflow.org
  - trainjobs.trainer.kubeflow.org
  verbs: [get{{ if ne .Values.crdOwner "none" }}, create, patch{{ end }}]
- apiGroups: [trainer.kubeflow.org]
  resources: [clustertrainingruntimes]
  verbs: [get, create]
# These show that Kubeflow's own controller is installed.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [validator.trainer.kubeflow.org]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [kubeflow-trainer-controller-manager]
  verbs: [get]
{{- end }}
{{- if eq .Values.crdOwner "daemon" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  - elasticjobs.bellows.dev
  - inquiries.bellows.dev
  {{- if .Values.edge.enabled }}
  {{- range include "bellows.edgeKinds" . | fromYamlArray }}
  - {{ . }}.sedna.io
  {{- end }}
  {{- end }}
  - savedlogs.bellows.dev
  - suspectnodes.bellows.dev
  - teams.bellows.dev
  {{- if .Values.trainingJobs }}
  - trainingjobs.paddlepaddle.org
  {{- end }}
  - usagerecords.bellows.dev
  verbs: [get, create, patch]
{{- end }}
{{- end }}

{{- /* What it needs where its jobs are. */}}
{{- define "bellows.jobRules" -}}
- apiGroups: [bellows.dev]
  resources: [elasticjobs]
  verbs: [get, list, watch, delete] # delete is for ttlSecondsAfterFinished
- apiGroups: [bellows.dev]
  resources: [elasticjobs/status, elasticjobs/finalizers]
  verbs: [update]
- apiGroups: [bellows.dev]
  resources: [inquiries]
  verbs: [get, list, watch, delete]
- apiGroups: [bellows.dev]
  resources: [inquiries/status]
  verbs: [patch]
- apiGroups: [bellows.dev]
  resources: [suspectnodes]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [bellows.dev]
  resources: [usagerecords]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [bellows.dev]
  resources: [savedlogs]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, delete]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# It changes and deletes only those that it made.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, create, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [list, create]
{{- if .Values.trainingJobs }}
- apiGroups: [paddlepaddle.org]
  resources: [trainingjobs]
  verbs: [get, list, watch]
- apiGroups: [paddlepaddle.org]
  resources: [trainingjobs/status, trainingjobs/finalizers]
  verbs: [update]
# The Jobs and ReplicaSets that the Paddle operator left.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, delete]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list, delete]
{{- end }}
{{- if .Values.trainJobs }}
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get, list, watch]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs/status, trainjobs/finalizers]
  verbs: [update]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainingruntimes]
  verbs: [get]
# A TrainJob runs as ElasticJobs, unless Kubeflow has made it a JobSet.
- apiGroups: [bellows.dev]
  resources: [elasticjobs]
  verbs: [create, patch]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [get]
{{- end }}
{{- if .Values.edge.enabled }}
- apiGroups: [sedna.io]
  resources: {{ include "bellows.edgeKinds" . }}
  verbs: [get, list, watch, patch] # patch is for Sedna's annotations
- apiGroups: [sedna.io]
  resources:
  {{- range include "bellows.edgeKinds" . | fromYamlArray }}
  - {{ . }}/status
  - {{ . }}/finalizers
  {{- end }}
  verbs: [update]
# Those that a credentialName names.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "bellows.leaseRules" -}}
# RBAC cannot limit a creation by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [bellows{{ with .Values.watchNamespace }}-{{ . }}{{ end }}]
  verbs: [get, update]
{{- if and .Values.edge.enabled (not .Values.edge.open) }}
# The hub's certificate, and the nodes that are enrolled.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [bellows-hub{{ with .Values.watchNamespace }}-{{ . }}{{ end }}]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "bellows.edgeKinds" -}}
[datasets, federatedlearningjobs, incrementallearningjobs, lifelonglearningjobs, models]
{{- end }}
