# Written by scripts/manifest from deploy/chart. Put your own image in place of example.com/bellows.
apiVersion: v1
kind: Namespace
metadata:
  name: bellows-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bellows
  namespace: "bellows-system"
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bellows
      app.kubernetes.io/instance: "bellows"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bellows
  namespace: "bellows-system"
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
rules:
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
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  - elasticjobs.bellows.dev
  - inquiries.bellows.dev
  - savedlogs.bellows.dev
  - suspectnodes.bellows.dev
  - teams.bellows.dev
  - trainingjobs.paddlepaddle.org
  - usagerecords.bellows.dev
  verbs: [get, create, patch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows-view
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [bellows.dev]
  resources: [elasticjobs, elasticjobs/status, teams, usagerecords]
  verbs: [get, list, watch]
# The view role may read pods' logs too.
- apiGroups: [bellows.dev]
  resources: [savedlogs]
  verbs: [get, list]
- apiGroups: [paddlepaddle.org]
  resources: [trainingjobs, trainingjobs/status]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows-edit
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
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
- apiGroups: [paddlepaddle.org]
  resources: [trainingjobs]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bellows
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bellows}
subjects:
- {kind: ServiceAccount, name: bellows, namespace: "bellows-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bellows-lease
  namespace: "bellows-system"
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
rules:
# RBAC cannot limit a creation by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [bellows]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bellows-lease
  namespace: "bellows-system"
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bellows-lease}
subjects:
- {kind: ServiceAccount, name: bellows, namespace: "bellows-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: bellows
  namespace: "bellows-system"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
spec:
  # Each replica is scraped by its own address, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
  ports:
  - {name: metrics, port: 9810, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bellows
  namespace: "bellows-system"
  labels:
    app.kubernetes.io/name: bellows
    app.kubernetes.io/instance: "bellows"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  # A standby is ready too, so a version that cannot start never replaces one that runs.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: bellows
      app.kubernetes.io/instance: "bellows"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: bellows
        app.kubernetes.io/name: bellows
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: bellows
      # They would set BELLOWS_* variables, which is where the daemon looks for flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: bellows
        image: "example.com/bellows:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --metrics-address=0.0.0.0:9810
        - --install-crds=true
        - "--transfer-image=example.com/bellows:0.1.0"
        - --training-jobs=true
        ports:
        - {name: metrics, containerPort: 9810}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: bellows
            app.kubernetes.io/instance: "bellows"
