{{- /* A status holds the job's claim on nodes, and a Team its share of the cluster, so users may write neither. */}}
{{- if .Values.userRoles -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bellows.name" . }}-view
  labels: {{- include "bellows.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [bellows.dev]
  resources: [elasticjobs, elasticjobs/status, teams, usagerecords]
  verbs: [get, list, watch]
# The view role may read pods' logs too.
- apiGroups: [bellows.dev]
  resources: [savedlogs]
  verbs: [get, list]
{{- if .Values.trainingJobs }}
- apiGroups: [paddlepaddle.org]
  resources: [trainingjobs, trainingjobs/status]
  verbs: [get, list, watch]
{{- end }}
{{- if .Values.trainJobs }}
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs, trainjobs/status, trainingruntimes]
  verbs: [get, list, watch]
{{- end }}
{{- if .Values.edge.enabled }}
- apiGroups: [sedna.io]
  resources: {{ include "bellows.edgeKinds" . }}
  verbs: [get, list, watch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bellows.name" . }}-edit
  labels: {{- include "bellows.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [bellows.dev]
  resources: [elasticjobs]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
# How `bellows explain`, `top` and `submit --dry-run` ask the daemon. An inquiry changes nothing, and lasts a minute at most.
- apiGroups: [bellows.dev]
  resources: [inquiries]
  verbs: [create, get, delete]
{{- if .Values.trainingJobs }}
- apiGroups: [paddlepaddle.org]
  resources: [trainingjobs]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
{{- if .Values.edge.enabled }}
- apiGroups: [sedna.io]
  resources: {{ include "bellows.edgeKinds" . }}
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
{{- if .Values.trainJobs }}
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs, trainingruntimes]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Kubeflow's SDK reads the cluster's runtimes, which no role within a namespace can allow.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bellows.name" . }}-runtimes
  labels: {{- include "bellows.labels" . | nindent 4 }}
rules:
- apiGroups: [trainer.kubeflow.org]
  resources: [clustertrainingruntimes]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "bellows.name" . }}-runtimes
  labels: {{- include "bellows.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "bellows.name" . }}-runtimes}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
{{- end }}
