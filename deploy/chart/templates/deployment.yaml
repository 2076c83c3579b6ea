{{- $name := include "bellows.name" . }}
{{- $repository := required "set image.repository to where you pushed the image; see docs/install.md" .Values.image.repository -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "bellows.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A standby is ready too, so a version that cannot start never replaces one that runs.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "bellows.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "bellows.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # They would set BELLOWS_* variables, which is where the daemon looks for flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- $user := int64 .Values.runAsUser }}
        {{- /* OpenShift refuses the image's own user, and assigns one from the namespace's range. */}}
        {{- if and $user (not (and (eq $user 65532) (.Capabilities.APIVersions.Has "security.openshift.io/v1"))) }}
        runAsUser: {{ $user }}
        runAsGroup: {{ $user }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: bellows
        {{- $image := printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) }}
        image: {{ quote $image }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - run
        - --metrics-address={{ .Values.metrics.host }}:{{ .Values.metrics.port }}
        - --install-crds={{ eq .Values.crdOwner "daemon" }}
        - {{ printf "--transfer-image=%s" $image | quote }}
        - --training-jobs={{ .Values.trainingJobs }}
        {{- if .Values.trainJobs }}
        - --train-jobs
        {{- end }}
        {{- if .Values.edge.enabled }}
        - --edge
        - --edge-address={{ .Values.metrics.host }}:9000
        {{- if .Values.edge.open }}
        - --edge-open
        {{- end }}
        {{- end }}
        {{- with .Values.watchNamespace }}
        - --namespace={{ . }}
        {{- end }}
        {{- if .Values.showDemand }}
        - --demand-priority-class={{ $name }}-demand
        {{- end }}
        {{- range list "maxLoad" "policy" "scaleCooldown" "regrowDelay" "pauseLongJobs" "restartLimit" "autoclean" "growNodeSelector" "topologyLabels" "apiQps" "workers" "logLevel" "logFormat" "storageClass" "defaultStorageSize" }}
        {{- $value := index $.Values . }}
        {{- if not (kindIs "invalid" $value) }}
        {{- /* As JSON, because Go would print a million as 1e+06. */}}
        - {{ printf "--%s=%v" (kebabcase .) (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
        {{- end }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- with .Values.extraEnv }}
        env: {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        volumeMounts: {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ .Values.metrics.port }}}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        {{- with .Values.resources }}
        resources: {{- toYaml . | nindent 10 }}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
      {{- with .Values.extraVolumes }}
      volumes: {{- toYaml . | nindent 6 }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "bellows.selector" . | nindent 12 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
