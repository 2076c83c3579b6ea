apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticjobs.bellows.dev
spec:
  group: bellows.dev
  names:
    kind: ElasticJob
    plural: elasticjobs
    shortNames:
    - ej
    singular: elasticjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.trainers.running
      name: Running
      priority: 0
      type: integer
    - jsonPath: .status.trainers.desired
      name: Desired
      priority: 0
      type: integer
    - jsonPath: .spec.trainers.min
      name: Min
      priority: 0
      type: integer
    - jsonPath: .spec.trainers.max
      name: Max
      priority: 0
      type: integer
    - jsonPath: .status.restarts
      name: Restarts
      priority: 0
      type: integer
    - jsonPath: .status.progress.percent
      name: Percent
      priority: 0
      type: integer
    - jsonPath: .status.reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.progress.stepsPerSecond
      name: Steps/s
      priority: 1
      type: number
    - jsonPath: .status.progress.secondsLeft
      name: Seconds left
      priority: 1
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A training job that Bellows grows into idle capacity, and shrinks when others
          need that capacity.
        properties:
          spec:
            description: What to train, and with how few and how many trainers.
            properties:
              after:
                default: []
                description: >-
                  The names of ElasticJobs in this namespace that must succeed before this one
                  starts. It fails if one of them does not.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 100
                type: array
              autoclean:
                description: >-
                  Delete the job's finished pods when it ends, except the one that failed it.
                  Defaults to the daemon's --autoclean.
                type: boolean
              code:
                description: >-
                  A snapshot of a folder, which is unpacked into /workdir and becomes the working
                  directory of the job's pods. `bellows submit --code` makes it.
                properties:
                  configMaps:
                    description: >-
                      ConfigMaps that hold the parts of a tar.gz file, under the keys
                      code.tar.gz.001, code.tar.gz.002 and so on.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  endpoint:
                    description: The S3 server, such as https://minio.example.com. By default Amazon's.
                    maxLength: 512
                    type: string
                  region:
                    description: The bucket's region. Defaults to us-east-1.
                    maxLength: 63
                    type: string
                  secretName:
                    description: A Secret with the bucket's keys, as for an input.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  url:
                    description: "In their place: s3://BUCKET/KEY of a tar.gz file."
                    maxLength: 4096
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give either configMaps or a url
                  rule: has(self.url) != has(self.configMaps)
              convertedFrom:
                description: >-
                  Gives the pods the names, labels and variables of the kind of job that this one
                  was converted from. `bellows convert` sets it.
                properties:
                  kind:
                    description: The kind and its group, such as PyTorchJob.kubeflow.org.
                    maxLength: 63
                    type: string
                  name:
                    description: The old job's name. Defaults to this job's.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  ownRanks:
                    description: The pods' commands say who meets whom, so the runtime sets no variables.
                    type: boolean
                  replicaTypes:
                    description: >-
                      Its replica types, tasks or replicated jobs. Those of one role share that
                      role's pods out in this order.
                    items:
                      properties:
                        jobsBefore:
                          description: In a JobSet, how many Jobs come before its first.
                          format: int64
                          minimum: 0
                          type: integer
                        name:
                          description: Its name in the old job.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        podsPerJob:
                          description: In a JobSet, how many pods each of its Jobs has. By default it is one Job.
                          format: int64
                          maximum: 5000
                          minimum: 1
                          type: integer
                        replicas:
                          description: How many pods it has. By default it has all that are left.
                          format: int64
                          maximum: 5000
                          minimum: 0
                          type: integer
                        role:
                          description: The role that has its pods. By default they are trainers.
                          maxLength: 20
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 10
                    type: array
                  subdomain:
                    description: >-
                      The headless Service that the pods' host names end in, if the old job chose
                      one. It is made unless it exists.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - kind
                - replicaTypes
                type: object
              deadlineSeconds:
                description: >-
                  Fail the job this many seconds after it was submitted or last resumed, waiting
                  included.
                format: int64
                minimum: 1
                type: integer
              etcdEndpoint:
                description: >-
                  The host and port of an etcd for the Paddle runtime, such as etcd.infra:2379.
                  By default the job gets its own.
                maxLength: 260
                pattern: ^[A-Za-z0-9][-.A-Za-z0-9]*:[0-9]{1,5}$
                type: string
              ffdl:
                description: >-
                  Gives the trainers the names, variables and labels of FfDL's learners. `bellows
                  convert` sets it.
                properties:
                  framework:
                    default: ""
                    description: For the coordination key framework.
                    maxLength: 63
                    type: string
                  name:
                    description: >-
                      The trainers are named learner-NAME-0 and so on, behind the Service
                      learner-NAME.
                    maxLength: 36
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  trainingId:
                    description: TRAINING_ID, the label training_id, and where the job's coordination keys are.
                    maxLength: 63
                    pattern: ^training-[-_A-Za-z0-9]*[A-Za-z0-9]$
                    type: string
                  userId:
                    default: ""
                    description: For the coordination key userid.
                    maxLength: 63
                    type: string
                required:
                - trainingId
                - name
                type: object
              halt:
                default: false
                description: "Stop for good: store the outputs as they are, and end as Halted."
                type: boolean
              inputs:
                default: []
                description: What is fetched onto the job's volume before it trains.
                items:
                  properties:
                    endpoint:
                      description: The S3 server, such as https://minio.example.com. By default Amazon's.
                      maxLength: 512
                      type: string
                    folder:
                      description: "Which folder of the job's volume: Code, Data, Checkpoints, Results or Logs. By default Data for an input, and Results for an output."
                      enum:
                      - Code
                      - Data
                      - Checkpoints
                      - Results
                      - Logs
                      - null
                      type: string
                    path:
                      description: A file or folder within the volume.
                      maxLength: 1024
                      type: string
                    region:
                      description: The bucket's region. Defaults to us-east-1.
                      maxLength: 63
                      type: string
                    secretName:
                      description: >-
                        A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or
                        AUTHORIZATION for HTTP. It may also have AWS_SESSION_TOKEN and CA_BUNDLE.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    unpack:
                      description: The input is a zip, tar or tar.gz file, or a folder of them, and is unpacked.
                      type: boolean
                    url:
                      description: s3://BUCKET/PREFIX. For an input also s3://BUCKET/KEY, or https://HOST/FILE.
                      maxLength: 4096
                      type: string
                    volume:
                      description: "In place of a url: a pod's volume without its name, such as {persistentVolumeClaim: {claimName: data}}."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-validations:
                  - message: give either a url or a volume
                    rule: has(self.url) != has(self.volume)
                maxItems: 16
                type: array
              isolated:
                default: false
                description: >-
                  Let the job's pods reach only each other and DNS, by a NetworkPolicy. Inputs
                  and outputs still work.
                type: boolean
              outputs:
                default: []
                description: What is stored from the job's volume after it has succeeded, failed or halted.
                items:
                  properties:
                    endpoint:
                      description: The S3 server, such as https://minio.example.com. By default Amazon's.
                      maxLength: 512
                      type: string
                    folder:
                      description: "Which folder of the job's volume: Code, Data, Checkpoints, Results or Logs. By default Data for an input, and Results for an output."
                      enum:
                      - Code
                      - Data
                      - Checkpoints
                      - Results
                      - Logs
                      - null
                      type: string
                    path:
                      description: A file or folder within the volume.
                      maxLength: 1024
                      type: string
                    region:
                      description: The bucket's region. Defaults to us-east-1.
                      maxLength: 63
                      type: string
                    secretName:
                      description: >-
                        A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or
                        AUTHORIZATION for HTTP. It may also have AWS_SESSION_TOKEN and CA_BUNDLE.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    unpack:
                      description: The input is a zip, tar or tar.gz file, or a folder of them, and is unpacked.
                      type: boolean
                    url:
                      description: s3://BUCKET/PREFIX. For an input also s3://BUCKET/KEY, or https://HOST/FILE.
                      maxLength: 4096
                      type: string
                    volume:
                      description: "In place of a url: a pod's volume without its name, such as {persistentVolumeClaim: {claimName: data}}."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-validations:
                  - message: give either a url or a volume
                    rule: has(self.url) != has(self.volume)
                maxItems: 16
                type: array
              progress:
                description: >-
                  How to read progress from the training log. tqdm, Hugging Face Trainer,
                  Lightning, Keras and lines such as `step 120/5000` are read without this.
                properties:
                  checkpointPattern:
                    description: >-
                      A regular expression for the line that shows a checkpoint, in place of the
                      built-in ones.
                    maxLength: 1000
                    type: string
                  disabled:
                    default: false
                    description: Do not read the log at all.
                    type: boolean
                  metrics:
                    description: >-
                      Numbers to pick out of the log, such as the loss. Their latest values appear in
                      status.metrics. By default the loss is read.
                    items:
                      properties:
                        name:
                          description: Its key in status.metrics.
                          maxLength: 63
                          minLength: 1
                          type: string
                        pattern:
                          description: >-
                            A regular expression with the named group value, as in `loss (?P<value>\S+)`.
                            It may span lines. By default the metric is the number that follows its name.
                          maxLength: 1000
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  pattern:
                    description: >-
                      A regular expression for the line that shows progress, in place of the built-in
                      ones. It needs the named group step, and may have total, epoch and epochs, as in
                      `tokens (?P<step>\d+) of (?P<total>\d+)`.
                    maxLength: 1000
                    type: string
                  stallTimeout:
                    description: >-
                      Restart the job if no counter in its log moves for this long, such as 20m,
                      start-up included. That counts as a failure.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: write a time with its unit, such as 90s or 1h30m
                      rule: self.matches('^(0|([0-9]{1,6}(ms|s|m|h|d)){1,4})$')
                  workPerStep:
                    description: "Fixed: a step does the same work at every size. PerTrainer: twice the trainers do twice the work in a step. By default it is PerTrainer if the log's counter gets shorter as the job grows, and for Independent trainers."
                    enum:
                    - Fixed
                    - PerTrainer
                    - null
                    type: string
                type: object
              restartLimit:
                description: >-
                  Restarts that the job gets for its own failures; the next failure ends it.
                  Resizes, evictions and lost nodes do not count. Defaults to the daemon's
                  --restart-limit.
                format: int64
                maximum: 1000000
                minimum: 0
                type: integer
              roles:
                description: >-
                  Supporting pods in fixed numbers, such as parameter servers. They start with
                  the trainers, keep running through resizes, and stop when the job ends.
                items:
                  properties:
                    leader:
                      default: false
                      description: "The role's one pod leads the trainers: it joins their group, under Gang and Paddle with rank 0, and they restart together. Under TensorFlow, chief or master always leads."
                      type: boolean
                    name:
                      description: >-
                        The role's name, used in its pods' names and labels. Every pod of the job finds
                        the role's host names in BELLOWS_<NAME>_HOSTS.
                      maxLength: 20
                      pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    onExit:
                      description: >-
                        What a failure of such a pod leads to, by its exit code. The first rule that
                        matches applies. Without one the job is restarted, and that counts.
                      items:
                        properties:
                          action:
                            description: "Fail: end the job at once. Retry: restart it, within its restart limit. RetryFree: restart it without counting, up to ten times in a row."
                            enum:
                            - Fail
                            - Retry
                            - RetryFree
                            type: string
                          codes:
                            description: >-
                              The exit codes that the rule is for, such as 42 or "1-127,137". Without this it
                              is for every failure.
                            pattern: ^[0-9]{1,3}(-[0-9]{1,3})?(, ?[0-9]{1,3}(-[0-9]{1,3})?){0,63}$
                            x-kubernetes-int-or-string: true
                        required:
                        - action
                        type: object
                      maxItems: 20
                      type: array
                    replicas:
                      default: 1
                      description: How many pods the role has.
                      format: int64
                      maximum: 1000
                      minimum: 0
                      type: integer
                    restartWithTrainers:
                      default: false
                      description: >-
                        Restart the role's pods whenever all trainers restart. Under TensorFlow, ps and
                        evaluator always do.
                      type: boolean
                    template:
                      description: >-
                        An ordinary pod template. If its first container fails, that is a failure of
                        the job.
                      properties:
                        metadata:
                          description: Labels and annotations for the pods.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          description: See `kubectl explain pod.spec`.
                          properties:
                            containers:
                              description: The pod's containers. The first one does the work.
                              items:
                                description: See `kubectl explain pod.spec.containers`.
                                properties:
                                  name:
                                    description: The container's name.
                                    type: string
                                required:
                                - name
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              minItems: 1
                              type: array
                          required:
                          - containers
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - spec
                      type: object
                  required:
                  - name
                  - template
                  type: object
                  x-kubernetes-validations:
                  - message: the role name trainer is taken by spec.trainers
                    rule: self.name != 'trainer'
                  - message: a leader has 1 replica
                    rule: "!self.leader || self.replicas == 1"
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              runtime:
                default: Torch
                description: "How the trainers find each other. Unless it says otherwise, they are one group, which restarts at each resize. Torch: the trainers get torchrun's PET_* variables. Paddle: the trainers get the variables of paddle.distributed.launch, and an etcd. Gang: the trainers get RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. TensorFlow: the trainers get TF_CONFIG. MPI: the leader, or else trainer 0, runs its command once, and mpirun finds the trainers in /etc/mpi/hostfile. Independent: each trainer gets its index, and comes and goes without disturbing the others."
                enum:
                - Torch
                - Paddle
                - Gang
                - TensorFlow
                - MPI
                - Independent
                type: string
              scaleCooldown:
                description: >-
                  The least time from one resize to the next optional one, such as 90s or 1h30m.
                  Shrinking to free capacity for others does not wait for it. Defaults to the
                  daemon's --scale-cooldown.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a time with its unit, such as 90s or 1h30m
                  rule: self.matches('^(0|([0-9]{1,6}(ms|s|m|h|d)){1,4})$')
              storage:
                description: "Gives the job a volume at /job, with the folders MODEL_DIR, DATA_DIR, CHECKPOINT_DIR, RESULT_DIR and LOG_DIR. It is chosen once: your own claim, else one of the static pool, else a new claim, else scratch. A job with inputs or outputs has one anyway."
                properties:
                  accessMode:
                    default: ReadWriteMany
                    description: >-
                      That of a new claim. ReadWriteOnce, which block storage needs, is only for a
                      job that keeps to one node.
                    enum:
                    - ReadWriteMany
                    - ReadWriteOnce
                    type: string
                  claimName:
                    description: >-
                      A claim of your own, such as one that an earlier job left. Bellows never
                      deletes it.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  className:
                    description: The class of a new claim. Defaults to the daemon's --storage-class.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  keep:
                    default: UntilStored
                    description: "Whether a new claim outlives the job. UntilStored: unless its Results were stored. Always. Never."
                    enum:
                    - UntilStored
                    - Always
                    - Never
                    type: string
                    x-kubernetes-validations:
                    - message: Never has tied the claim to the job; to keep it, remove its ownerReferences
                      rule: oldSelf != 'Never' || self == 'Never'
                  size:
                    description: >-
                      The least size of a new claim, such as 100Gi. Defaults to the daemon's
                      --default-storage-size.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size as Kubernetes does, such as 512Mi or 8Gi
                      rule: "type(self) == int ? self > 0 : self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])?$')"
                  subPath:
                    description: The job's folder on that claim. Defaults to the job's name.
                    maxLength: 253
                    type: string
                  zone:
                    description: The zone (topology.kubernetes.io/zone) that the job and its volume keep to.
                    maxLength: 63
                    pattern: ^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$
                    type: string
                type: object
              succeedsWhen:
                default: AllTrainers
                description: "Who must exit with 0 for the job to succeed. AllTrainers: all of them. AllPods: the roles' pods too. AnyTrainer: the first to do so. Leader: the leader role's pod, or else trainer 0."
                enum:
                - AllTrainers
                - AllPods
                - AnyTrainer
                - Leader
                type: string
              supervisor:
                description: >-
                  Set this to false to run the trainers' command without Bellows's supervisor,
                  which restarts it inside its pod and joins any usual launcher to the group. Every
                  resize then replaces all pods.
                type: boolean
              suspend:
                default: false
                description: >-
                  Stop all pods and give up the job's capacity until this is false again. It
                  costs no restart.
                type: boolean
              trainers:
                description: The pods that train. Bellows chooses how many there are.
                properties:
                  counts:
                    description: >-
                      The only sizes allowed, such as [2, 4, 8]. Sizes outside min and max are not
                      used.
                    items:
                      format: int64
                      maximum: 5000
                      minimum: 1
                      type: integer
                    maxItems: 256
                    minItems: 1
                    type: array
                  globalBatch:
                    description: >-
                      Keeps the batch the same at every size. Only sizes that divide it are used, and
                      BELLOWS_ACCUMULATION_STEPS tells the trainers how many forward passes make one
                      step.
                    properties:
                      perProcess:
                        description: Samples that one process takes in one forward pass.
                        format: int64
                        maximum: 2000000000
                        minimum: 1
                        type: integer
                      total:
                        description: Samples per optimiser step, over all processes of all trainers.
                        format: int64
                        maximum: 2000000000
                        minimum: 1
                        type: integer
                    required:
                    - total
                    - perProcess
                    type: object
                  gpuTypes:
                    description: >-
                      The GPU types that the trainers may run on, such as [H100, A100-80GB]. A type
                      matches if its name has each of those words. By default any type will do.
                    items:
                      maxLength: 63
                      pattern: "[A-Za-z0-9]"
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  max:
                    description: >-
                      The most trainers that the job can use. Defaults to min, which makes a job of
                      fixed size.
                    format: int64
                    maximum: 5000
                    minimum: 1
                    type: integer
                  min:
                    description: >-
                      The fewest trainers that the job can run with. It gets no pods until this many
                      fit.
                    format: int64
                    maximum: 5000
                    minimum: 1
                    type: integer
                  minGpuMemory:
                    description: >-
                      The least memory of each GPU, such as 40Gi. Nodes that do not tell theirs are
                      not used.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size as Kubernetes does, such as 512Mi or 8Gi
                      rule: "type(self) == int ? self > 0 : self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])?$')"
                  onExit:
                    description: >-
                      What a failure of a trainer leads to, by its exit code. The first rule that
                      matches applies. Without one the job is restarted, and that counts.
                    items:
                      properties:
                        action:
                          description: "Fail: end the job at once. Retry: restart it, within its restart limit. RetryFree: restart it without counting, up to ten times in a row."
                          enum:
                          - Fail
                          - Retry
                          - RetryFree
                          type: string
                        codes:
                          description: >-
                            The exit codes that the rule is for, such as 42 or "1-127,137". Without this it
                            is for every failure.
                          pattern: ^[0-9]{1,3}(-[0-9]{1,3})?(, ?[0-9]{1,3}(-[0-9]{1,3})?){0,63}$
                          x-kubernetes-int-or-string: true
                      required:
                      - action
                      type: object
                    maxItems: 20
                    type: array
                  preferred:
                    description: >-
                      The size that you would have picked yourself. It is a hint, used for jobs that
                      report progress and by the speed policy.
                    format: int64
                    maximum: 5000
                    minimum: 1
                    type: integer
                  sharedMemory:
                    description: >-
                      The size of the memory-backed /dev/shm that each trainer gets, such as 8Gi. By
                      default only the pod's memory limit bounds it. Ignored if the template mounts its
                      own.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size as Kubernetes does, such as 512Mi or 8Gi
                      rule: "type(self) == int ? self > 0 : self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])?$')"
                  template:
                    description: >-
                      An ordinary pod template. The first container trains, and its exit code is the
                      trainer's result. Editing the template restarts the trainers, which costs no
                      restart.
                    properties:
                      metadata:
                        description: Labels and annotations for the pods.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      spec:
                        description: See `kubectl explain pod.spec`.
                        properties:
                          containers:
                            description: The pod's containers. The first one does the work.
                            items:
                              description: See `kubectl explain pod.spec.containers`.
                              properties:
                                name:
                                  description: The container's name.
                                  type: string
                              required:
                              - name
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            minItems: 1
                            type: array
                        required:
                        - containers
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - spec
                    type: object
                required:
                - min
                - template
                type: object
                x-kubernetes-validations:
                - message: min must not be above max
                  rule: "!has(self.max) || self.min <= self.max"
                - message: counts must include a size from min to max
                  rule: "!has(self.counts) || self.counts.exists(n, n >= self.min && n <= (has(self.max) ? self.max : self.min))"
                - message: preferred must be from min to max
                  rule: "!has(self.preferred) || (self.preferred >= self.min && self.preferred <= (has(self.max) ? self.max : self.min))"
                - message: globalBatch.total must be a multiple of globalBatch.perProcess
                  rule: "!has(self.globalBatch) || self.globalBatch.perProcess == 0 || self.globalBatch.total % self.globalBatch.perProcess == 0"
              ttlSecondsAfterFinished:
                description: >-
                  Delete the job, with its pods, this many seconds after it ended, unless its
                  outputs could not be stored.
                format: int64
                minimum: 0
                type: integer
            required:
            - trainers
            type: object
            x-kubernetes-validations:
            - message: a Gang or TensorFlow or MPI job can have at most 1000 trainers
              rule: "!(self.runtime in ['Gang', 'TensorFlow', 'MPI']) || (has(self.trainers.max) ? self.trainers.max : self.trainers.min) <= 1000"
            - message: globalBatch needs trainers that work as a group, so not the Independent runtime
              rule: "!(self.runtime in ['Independent']) || !has(self.trainers.globalBatch)"
            - message: etcdEndpoint is only for the Paddle runtime
              rule: self.runtime in ['Paddle'] || !has(self.etcdEndpoint)
            - message: ffdl cannot be changed
              rule: >-
                has(self.ffdl) == has(oldSelf.ffdl) && (!has(self.ffdl) || self.ffdl ==
                oldSelf.ffdl)
          status:
            description: What the job is doing, and why. Written by Bellows.
            properties:
              admissionTime:
                description: When the job was last admitted, which is when it stopped being pending.
                format: date-time
                type: string
              attempt:
                description: >-
                  A number that goes up whenever all trainers restart together, whatever the
                  cause.
                format: int64
                minimum: 0
                type: integer
              completed:
                additionalProperties:
                  type: string
                description: For each role, the indexes that have finished their work.
                type: object
              completionTime:
                description: When the job succeeded, failed or halted. Its time to live counts from here.
                format: date-time
                type: string
              conditions:
                description: "The standard conditions: Admitted, Running, GroupFormed, Suspended, Succeeded, Failed and Halted."
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition last changed.
                      format: date-time
                      type: string
                    message:
                      description: The job's message when the condition last changed.
                      type: string
                    reason:
                      description: The job's reason when the condition last changed.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: Which condition this is.
                      type: string
                  type: object
                type: array
              errorCode:
                description: >-
                  What is wrong, if anything is. A code with S is the platform's fault, and one
                  with C the user's.
                enum:
                - S100
                - S101
                - S102
                - S103
                - S104
                - S301
                - S302
                - S303
                - S304
                - S305
                - C101
                - C102
                - C103
                - C104
                - C201
                - null
                type: string
              firstRunTime:
                description: When the job was first Running.
                format: date-time
                type: string
              interruptions:
                description: >-
                  Interruptions in a row that cost no restart. Each waits longer than the one
                  before.
                format: int64
                minimum: 0
                type: integer
              lastFailure:
                description: The pod that failed first in the job's latest failure.
                properties:
                  container:
                    description: The container that failed.
                    type: string
                  exitCode:
                    description: The container's exit code.
                    format: int64
                    type: integer
                  index:
                    description: The pod's index in its role.
                    format: int64
                    minimum: 0
                    type: integer
                  logTail:
                    description: The last lines of its log.
                    type: string
                  node:
                    description: The node that it ran on.
                    type: string
                  origin:
                    description: Where the crash began, if a node could have caused it.
                    properties:
                      hardwareError:
                        description: The hardware error that the pod's log showed.
                        type: string
                      nodes:
                        description: >-
                          The node where it began, or each of the nodes where pods failed in the same
                          second.
                        items:
                          type: string
                        type: array
                      ranSeconds:
                        description: How long the pod had run.
                        format: int64
                        minimum: 0
                        type: integer
                      time:
                        description: When it happened.
                        format: date-time
                        type: string
                    type: object
                  pod:
                    description: The pod's name.
                    type: string
                  podUid:
                    description: The pod's UID, since a later pod may have the same name.
                    type: string
                  reason:
                    description: The kubelet's word for it, such as Error or OOMKilled.
                    type: string
                  role:
                    description: "The pod's role: trainer, or a supporting role."
                    type: string
                  time:
                    description: When it failed.
                    format: date-time
                    type: string
                type: object
              message:
                description: Why, in a sentence.
                type: string
              metricHistory:
                additionalProperties:
                  items:
                    items:
                      format: double
                      type: number
                    maxItems: 2
                    minItems: 2
                    type: array
                  type: array
                description: >-
                  Up to 64 of the values that each has had, as pairs of the seconds since 1970
                  and the value.
                type: object
              metrics:
                additionalProperties:
                  format: double
                  type: number
                description: >-
                  The latest value in the log of each of spec.progress.metrics, or else of the
                  loss.
                type: object
              nodeHistory:
                description: >-
                  The nodes where the job's crashes began, and the restarts that it has been
                  given back for them.
                properties:
                  avoided:
                    description: The nodes that the job keeps off because of its own crashes.
                    items:
                      properties:
                        ambiguous:
                          description: >-
                            Each of the crashes began on another node as well, so they are no evidence
                            against this one.
                          type: boolean
                        confirmed:
                          description: The job has since run well on other nodes.
                          type: boolean
                        crashes:
                          description: How many crashes began there.
                          format: int64
                          minimum: 0
                          type: integer
                        hardwareError:
                          description: The hardware error that a log showed.
                          type: string
                        lastCrash:
                          description: When the latest did.
                          format: date-time
                          type: string
                        node:
                          description: The node's name.
                          type: string
                        reported:
                          description: The node's SuspectNode has taken this in.
                          type: boolean
                        until:
                          description: When the job may use the node again.
                          format: date-time
                          type: string
                      type: object
                    type: array
                  crashes:
                    description: Counted crashes that may yet turn out to be a node's fault, oldest first.
                    items:
                      properties:
                        hardwareError:
                          description: The hardware error that the pod's log showed.
                          type: string
                        nodes:
                          description: >-
                            The node where it began, or each of the nodes where pods failed in the same
                            second.
                          items:
                            type: string
                          type: array
                        ranSeconds:
                          description: How long the pod had run.
                          format: int64
                          minimum: 0
                          type: integer
                        time:
                          description: When it happened.
                          format: date-time
                          type: string
                      type: object
                    type: array
                  restartsGivenBack:
                    description: How many restarts the job has been given back, because a node had caused them.
                    format: int64
                    minimum: 0
                    type: integer
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              outcome:
                description: How the training ended, for a job that has outputs to store.
                properties:
                  errorCode:
                    description: The error code that it had when the training ended.
                    enum:
                    - S100
                    - S101
                    - S102
                    - S103
                    - S104
                    - S301
                    - S302
                    - S303
                    - S304
                    - S305
                    - C101
                    - C102
                    - C103
                    - C104
                    - C201
                    - null
                    type: string
                  message:
                    description: Its message then.
                    type: string
                  phase:
                    description: The job's phase, once its outputs are stored.
                    enum:
                    - Pending
                    - Creating
                    - Running
                    - Scaling
                    - Suspended
                    - Storing
                    - Succeeded
                    - Failed
                    - Halted
                    type: string
                  reason:
                    description: Its reason then.
                    type: string
                  time:
                    description: When the training ended.
                    format: date-time
                    type: string
                required:
                - phase
                - reason
                - message
                - time
                type: object
              phase:
                description: Where the job is in its life.
                enum:
                - Pending
                - Creating
                - Running
                - Scaling
                - Suspended
                - Storing
                - Succeeded
                - Failed
                - Halted
                type: string
              placedOn:
                description: The GPU types and the zones that its trainers were last placed on.
                properties:
                  gpuTypes:
                    description: The types of their GPUs.
                    items:
                      type: string
                    type: array
                  zones:
                    description: The zones of their nodes.
                    items:
                      type: string
                    type: array
                type: object
              placement:
                additionalProperties:
                  additionalProperties:
                    type: string
                  type: object
                description: >-
                  The capacity that the job holds. For each role, it lists the indexes of the
                  pods on each node.
                type: object
              progress:
                description: Progress, speed and time left, as far as the log tells them.
                properties:
                  attempt:
                    description: The attempt whose log this is from.
                    format: int64
                    minimum: 0
                    type: integer
                  checkpoint:
                    description: The latest checkpoint that the log showed.
                    properties:
                      intervalSeconds:
                        description: The time since the one before.
                        format: int64
                        minimum: 0
                        type: integer
                      step:
                        description: The step at which it was saved.
                        format: int64
                        minimum: 0
                        type: integer
                      time:
                        description: About when.
                        format: date-time
                        type: string
                    type: object
                  counterLength:
                    description: The length of the log's counter, which is one epoch if it starts again for each.
                    format: int64
                    minimum: 0
                    type: integer
                  gpuType:
                    description: The type of GPU that it was on.
                    type: string
                  pauseSeconds:
                    description: The training time that a resize has cost, the steps done again included.
                    format: int64
                    minimum: 0
                    type: integer
                  percent:
                    description: The share of the total that is done.
                    format: int64
                    minimum: 0
                    type: integer
                  rewinds:
                    description: Resizes in a row after which the job began again from its first step.
                    format: int64
                    minimum: 0
                    type: integer
                  savesWhenStopped:
                    description: >-
                      Its latest resize lost nothing though it came between checkpoints, so the next
                      need not wait for one.
                    type: boolean
                  secondsLeft:
                    description: The time left at that speed.
                    format: int64
                    minimum: 0
                    type: integer
                  speeds:
                    description: The speed measured at each size, smallest first.
                    items:
                      properties:
                        counterLength:
                          description: >-
                            The length of the log's counter at this size. If it shrinks as the job grows, a
                            step's work grows.
                          format: int64
                          minimum: 0
                          type: integer
                        gpuType:
                          description: The type of their GPUs, if the nodes tell.
                          type: string
                        nodes:
                          description: The nodes that they were on.
                          format: int64
                          minimum: 0
                          type: integer
                        readings:
                          description: How many readings there were.
                          format: int64
                          minimum: 0
                          type: integer
                        stepsPerSecond:
                          description: A mean of the readings, in which older ones fade.
                          format: double
                          type: number
                        trainers:
                          description: The size.
                          format: int64
                          minimum: 0
                          type: integer
                      type: object
                    type: array
                  startSeconds:
                    description: >-
                      The part of that until its first step. Before any resize, it is how long its
                      processes took when it first ran.
                    format: int64
                    minimum: 0
                    type: integer
                  step:
                    description: Steps done, over all epochs as far as the log numbers them.
                    format: int64
                    minimum: 0
                    type: integer
                  stepsPerSecond:
                    description: The speed at the present size.
                    format: double
                    type: number
                  time:
                    description: When this was read.
                    format: date-time
                    type: string
                  total:
                    description: Steps in all, if the log tells.
                    format: int64
                    minimum: 0
                    type: integer
                  trainers:
                    description: The job's size when this was read.
                    format: int64
                    minimum: 0
                    type: integer
                type: object
              reason:
                description: Why, in one word.
                type: string
              regrowAfter:
                description: >-
                  The job does not grow back into capacity that it gave up to other pods until
                  this time.
                format: date-time
                type: string
              resizes:
                description: The latest resizes, oldest first.
                items:
                  properties:
                    cause:
                      description: Why, in one word.
                      type: string
                    from:
                      description: Trainers before.
                      format: int64
                      minimum: 0
                      type: integer
                    lostSteps:
                      description: Steps that had to be done again, if the log tells.
                      format: int64
                      minimum: 0
                      type: integer
                    message:
                      description: Why, in words.
                      type: string
                    time:
                      description: When it was decided.
                      format: date-time
                      type: string
                    to:
                      description: Trainers after. The same number means that trainers moved.
                      format: int64
                      minimum: 0
                      type: integer
                  required:
                  - time
                  - from
                  - to
                  - cause
                  - message
                  type: object
                type: array
              restart:
                description: The restart that is under way.
                properties:
                  cause:
                    description: "Crash: a pod failed, and the rest are being stopped to see whether the cluster was to blame. Failure: it was not, and the restart counted. Interruption, NodeLost, Resize and Edit cost nothing."
                    type: string
                  failure:
                    description: The failure that is being looked into, while the cause is Crash.
                    properties:
                      container:
                        description: The container that failed.
                        type: string
                      exitCode:
                        description: The container's exit code.
                        format: int64
                        type: integer
                      index:
                        description: The pod's index in its role.
                        format: int64
                        minimum: 0
                        type: integer
                      logTail:
                        description: The last lines of its log.
                        type: string
                      node:
                        description: The node that it ran on.
                        type: string
                      origin:
                        description: Where the crash began, if a node could have caused it.
                        properties:
                          hardwareError:
                            description: The hardware error that the pod's log showed.
                            type: string
                          nodes:
                            description: >-
                              The node where it began, or each of the nodes where pods failed in the same
                              second.
                            items:
                              type: string
                            type: array
                          ranSeconds:
                            description: How long the pod had run.
                            format: int64
                            minimum: 0
                            type: integer
                          time:
                            description: When it happened.
                            format: date-time
                            type: string
                        type: object
                      pod:
                        description: The pod's name.
                        type: string
                      podUid:
                        description: The pod's UID, since a later pod may have the same name.
                        type: string
                      reason:
                        description: The kubelet's word for it, such as Error or OOMKilled.
                        type: string
                      role:
                        description: "The pod's role: trainer, or a supporting role."
                        type: string
                      time:
                        description: When it failed.
                        format: date-time
                        type: string
                    type: object
                  message:
                    description: What happened.
                    type: string
                  notBefore:
                    description: No pod is made before this time.
                    format: date-time
                    type: string
                required:
                - cause
                - message
                - notBefore
                type: object
              restarts:
                description: Restarts that counted against the restart limit.
                format: int64
                minimum: 0
                type: integer
              revision:
                description: A fingerprint of the spec that the current pods are made from.
                type: string
              savesWork:
                description: >-
                  Whether it has been seen to save a checkpoint or to resume from one. Absent
                  until its log has been read.
                type: boolean
              setback:
                description: >-
                  The latest refusal by the scheduler, a kubelet or the API server, and what the
                  job avoids because of it.
                properties:
                  avoidNodes:
                    description: Nodes that the job keeps off.
                    items:
                      type: string
                    type: array
                  count:
                    description: >-
                      How many backoffs there have been in a row. Each lasts longer than the one
                      before.
                    format: int64
                    minimum: 0
                    type: integer
                  maxTrainers:
                    description: The most trainers that the job asks for.
                    format: int64
                    minimum: 0
                    type: integer
                  message:
                    description: The refusal, in the words of whoever refused.
                    type: string
                  reason:
                    description: What went wrong, in one word.
                    type: string
                  until:
                    description: When the job tries again without these limits.
                    format: date-time
                    type: string
                  untilStarted:
                    description: The job keeps only its minimum beyond that time, until a trainer has started.
                    type: boolean
                type: object
              stage:
                description: "For a job with a volume: whether its inputs are being fetched, it trains, or its outputs are being stored."
                enum:
                - Downloading
                - Processing
                - Storing
                - null
                type: string
              startTime:
                description: When the job was first seen or last resumed. Its deadline counts from here.
                format: date-time
                type: string
              succeededDependencies:
                description: Those of spec.after that have succeeded.
                items:
                  type: string
                type: array
              supervisor:
                description: What the job has learnt from its supervisors, or about them.
                properties:
                  groupFormed:
                    description: >-
                      Whether the trainers were seen to connect to each other. The condition
                      GroupFormed says the same.
                    type: boolean
                  replacesPods:
                    description: >-
                      The command cannot run twice in one container, so every restart replaces the
                      pods.
                    type: boolean
                  suspectPod:
                    description: >-
                      The UID of a pod that is replaced at the next restart, because it has failed
                      twice in a row.
                    type: string
                  unavailable:
                    description: Why new pods get no supervisor for now.
                    properties:
                      message:
                        description: What went wrong.
                        type: string
                      until:
                        description: Pods that are made after this time try the supervisor again.
                        format: date-time
                        type: string
                    type: object
                type: object
              tooSmallGpus:
                description: >-
                  The GPUs on which it has run out of memory. It keeps off them until its spec is
                  edited.
                properties:
                  bytes:
                    description: >-
                      The memory of the largest, if it is known. The job also keeps off other types
                      that have no more.
                    format: int64
                    type: integer
                  gpuTypes:
                    description: Their types.
                    items:
                      type: string
                    type: array
                type: object
              trainers:
                description: How many trainers the job has.
                properties:
                  desired:
                    description: Trainers that the job has been given.
                    format: int64
                    minimum: 0
                    type: integer
                  running:
                    description: Trainers whose training container is running.
                    format: int64
                    minimum: 0
                    type: integer
                type: object
              usage:
                description: >-
                  The GPU time that it has held, the time that it has waited, and what it has
                  lost.
                properties:
                  current:
                    description: What has been adding to it since then.
                    properties:
                      gpus:
                        additionalProperties:
                          format: int64
                          minimum: 0
                          type: integer
                        description: The GPUs that its pods hold, by type.
                        type: object
                      idlePercent:
                        description: The percentage of its trainers that have yet to run again after that.
                        format: int64
                        minimum: 0
                        type: integer
                      interruptedBy:
                        description: What last interrupted its training.
                        enum:
                        - Resizes
                        - Restarts
                        - BadNodes
                        - null
                        type: string
                      waiting:
                        description: It is waiting.
                        type: boolean
                    type: object
                  days:
                    additionalProperties:
                      properties:
                        gpuSeconds:
                          description: >-
                            The GPU time that its pods have held, from when each was scheduled until it
                            ended.
                          format: double
                          type: number
                        gpuSecondsByType:
                          additionalProperties:
                            format: double
                            type: number
                          description: The same for each type of GPU.
                          type: object
                        lostGpuSeconds:
                          additionalProperties:
                            format: double
                            type: number
                          description: The part of its GPU time that Resizes, Restarts and BadNodes have each cost.
                          type: object
                        waitSeconds:
                          description: The time that it has been Pending, other than for the jobs in spec.after.
                          format: double
                          type: number
                      type: object
                    description: The same for each day, in UTC.
                    type: object
                  gpuSeconds:
                    description: >-
                      The GPU time that its pods have held, from when each was scheduled until it
                      ended.
                    format: double
                    type: number
                  gpuSecondsByType:
                    additionalProperties:
                      format: double
                      type: number
                    description: The same for each type of GPU.
                    type: object
                  gpusPerTrainer:
                    description: The GPUs of each trainer.
                    format: int64
                    minimum: 0
                    type: integer
                  lostGpuSeconds:
                    additionalProperties:
                      format: double
                      type: number
                    description: The part of its GPU time that Resizes, Restarts and BadNodes have each cost.
                    type: object
                  sizes:
                    description: The job's latest sizes, oldest first.
                    items:
                      properties:
                        time:
                          description: From when.
                          format: date-time
                          type: string
                        trainers:
                          description: The trainers that the job was given.
                          format: int64
                          minimum: 0
                          type: integer
                      type: object
                    type: array
                  team:
                    description: The Team of the job's namespace, when its usage was first counted.
                    type: string
                  time:
                    description: >-
                      Until when it has been counted. It is brought up to date whenever the status
                      changes.
                    format: date-time
                    type: string
                  waitSeconds:
                    description: The time that it has been Pending, other than for the jobs in spec.after.
                    format: double
                    type: number
                type: object
              volume:
                description: The job's volume, once it has been chosen.
                properties:
                  bytes:
                    description: The size of a claim that was made, in bytes.
                    format: int64
                    type: integer
                  claimName:
                    description: The PersistentVolumeClaim.
                    type: string
                  deaths:
                    description: Transfers in a row that died without a word.
                    format: int64
                    minimum: 0
                    type: integer
                  emptied:
                    additionalProperties:
                      type: string
                    description: For each role, the indexes whose scratch folders have been stored.
                    type: object
                  inputs:
                    description: A fingerprint of the inputs that are on it.
                    type: string
                  origin:
                    description: "Pool: a claim of the static pool. Made: a claim made for this job. Named: the spec's own. Scratch: a folder in each pod."
                    enum:
                    - Pool
                    - Made
                    - Named
                    - Scratch
                    type: string
                  owed:
                    additionalProperties:
                      type: string
                    description: >-
                      For each role, the indexes that had scratch folders to store when the training
                      ended.
                    type: object
                  released:
                    description: The claim has been deleted, or will be with the job.
                    type: boolean
                  spent:
                    description: The Results were among the outputs that were stored.
                    type: boolean
                  state:
                    description: "Wanted: it is yet to be made. Ready: it exists. Used: trainers have had it."
                    enum:
                    - Wanted
                    - Ready
                    - Used
                    type: string
                  stored:
                    description: Whether the outputs were stored, once that is known.
                    type: boolean
                  subPath:
                    description: The job's folder on it.
                    type: string
                  transfer:
                    description: The number of the transfer pod whose result is awaited.
                    format: int64
                    minimum: 0
                    type: integer
                  zone:
                    description: The zone that the job's pods keep to.
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name can have at most 63 characters, because it goes into a label
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.trainers.min
        statusReplicasPath: .status.trainers.running
      status: {}
