apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.paddlepaddle.org
spec:
  group: paddlepaddle.org
  names:
    kind: TrainingJob
    plural: trainingjobs
    shortNames:
    - tj
    singular: trainingjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.bellows.trainers.running
      name: Running
      priority: 0
      type: integer
    - jsonPath: .status.bellows.trainers.desired
      name: Desired
      priority: 0
      type: integer
    - jsonPath: .status.bellows.restarts
      name: Restarts
      priority: 0
      type: integer
    - jsonPath: .status.bellows.reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.reason
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A job of the Paddle operator, served by Bellows.
        properties:
          spec:
            description: >-
              What to train. Keys match in any letter case, and an unknown one gives a
              warning event.
            properties:
              VolumeMounts:
                description: Where trainers and the master mount them.
                x-kubernetes-preserve-unknown-fields: true
              annotations:
                description: Further settings.
                properties:
                  priority:
                    description: Copied to a label on the pods. It has no effect on scaling.
                    x-kubernetes-preserve-unknown-fields: true
                  scheduler:
                    description: The scheduler of trainers and parameter servers, in place of schedulerName.
                    x-kubernetes-preserve-unknown-fields: true
                  usergroupid:
                    description: Not used.
                    x-kubernetes-preserve-unknown-fields: true
                  userid:
                    description: Not used.
                    x-kubernetes-preserve-unknown-fields: true
                  walltime:
                    description: End the job with Timeout this many seconds after it began to run.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              fault_tolerant:
                description: >-
                  Add a master, and replace trainers that fail. Without it, a trainer's failure
                  ends the job.
                x-kubernetes-preserve-unknown-fields: true
              frame_work:
                description: The framework, and how it is distributed.
                properties:
                  name:
                    description: paddle or tensorflow.
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: local, nccl2 or multi.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              host_network:
                description: Use the nodes' own network.
                x-kubernetes-preserve-unknown-fields: true
              image:
                description: The image of all three roles.
                x-kubernetes-preserve-unknown-fields: true
              is_nccl:
                description: "Without frame_work: train with NCCL, and no parameter servers."
                x-kubernetes-preserve-unknown-fields: true
              local_job:
                description: "Without frame_work: train without parameter servers, in one pod."
                x-kubernetes-preserve-unknown-fields: true
              master:
                description: The master of a fault-tolerant job, with its etcd.
                properties:
                  entrypoint:
                    description: The command of a trainer or parameter server. Quotes work as in a shell.
                    x-kubernetes-preserve-unknown-fields: true
                  envs:
                    description: Further environment variables, by name.
                    x-kubernetes-preserve-unknown-fields: true
                  etcd-endpoint:
                    description: "Not used: the job's images look for etcd in the master's pod."
                    x-kubernetes-preserve-unknown-fields: true
                  grace_period_seconds:
                    description: How long a pod has to stop.
                    x-kubernetes-preserve-unknown-fields: true
                  imagePullSecrets:
                    description: Secrets to pull the image with. Defaults to the trainers'.
                    x-kubernetes-preserve-unknown-fields: true
                  liveness_probe:
                    description: The container's liveness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  max-instance:
                    description: The most trainers. Defaults to min-instance.
                    x-kubernetes-preserve-unknown-fields: true
                  min-instance:
                    description: The fewest trainers, or the number of parameter servers.
                    x-kubernetes-preserve-unknown-fields: true
                  node_selector:
                    description: The pods' node selector.
                    x-kubernetes-preserve-unknown-fields: true
                  passes:
                    description: "For trainers: the number of epochs, unless spec.passes is set."
                    x-kubernetes-preserve-unknown-fields: true
                  pre_stop_cmd:
                    description: A command to run in the container before it is stopped.
                    x-kubernetes-preserve-unknown-fields: true
                  readiness_probe:
                    description: The container's readiness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  resources:
                    description: Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The pods' tolerations.
                    x-kubernetes-preserve-unknown-fields: true
                  workspace:
                    description: The trainers' folder, exported as TRAINER_PACKAGE.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              matrix:
                description: Do not set KUBERNETES_SERVICE_HOST.
                x-kubernetes-preserve-unknown-fields: true
              mountpath:
                description: Not used.
                x-kubernetes-preserve-unknown-fields: true
              nfsmount:
                description: Not used.
                x-kubernetes-preserve-unknown-fields: true
              passes:
                description: >-
                  The number of epochs, exported as PADDLE_INIT_NUM_PASSES. Defaults to
                  trainer.passes, or 1.
                x-kubernetes-preserve-unknown-fields: true
              podGroupName:
                description: The PodGroup for gang scheduling, which you create yourself.
                x-kubernetes-preserve-unknown-fields: true
              port:
                description: The first job port. Defaults to 7164.
                x-kubernetes-preserve-unknown-fields: true
              ports_num:
                description: The number of job ports for dense parameters. Defaults to 1.
                x-kubernetes-preserve-unknown-fields: true
              ports_num_for_sparse:
                description: The number of job ports for sparse parameters. Defaults to 1.
                x-kubernetes-preserve-unknown-fields: true
              pserver:
                description: The parameter servers.
                properties:
                  entrypoint:
                    description: The command of a trainer or parameter server. Quotes work as in a shell.
                    x-kubernetes-preserve-unknown-fields: true
                  envs:
                    description: Further environment variables, by name.
                    x-kubernetes-preserve-unknown-fields: true
                  etcd-endpoint:
                    description: "Not used: the job's images look for etcd in the master's pod."
                    x-kubernetes-preserve-unknown-fields: true
                  grace_period_seconds:
                    description: How long a pod has to stop.
                    x-kubernetes-preserve-unknown-fields: true
                  imagePullSecrets:
                    description: Secrets to pull the image with. Defaults to the trainers'.
                    x-kubernetes-preserve-unknown-fields: true
                  liveness_probe:
                    description: The container's liveness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  max-instance:
                    description: The most trainers. Defaults to min-instance.
                    x-kubernetes-preserve-unknown-fields: true
                  min-instance:
                    description: The fewest trainers, or the number of parameter servers.
                    x-kubernetes-preserve-unknown-fields: true
                  node_selector:
                    description: The pods' node selector.
                    x-kubernetes-preserve-unknown-fields: true
                  passes:
                    description: "For trainers: the number of epochs, unless spec.passes is set."
                    x-kubernetes-preserve-unknown-fields: true
                  pre_stop_cmd:
                    description: A command to run in the container before it is stopped.
                    x-kubernetes-preserve-unknown-fields: true
                  readiness_probe:
                    description: The container's readiness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  resources:
                    description: Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The pods' tolerations.
                    x-kubernetes-preserve-unknown-fields: true
                  workspace:
                    description: The trainers' folder, exported as TRAINER_PACKAGE.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              schedulerName:
                description: The pods' scheduler.
                x-kubernetes-preserve-unknown-fields: true
              suspend:
                description: Stop all pods and release their capacity. Only Bellows has this key.
                x-kubernetes-preserve-unknown-fields: true
              trainer:
                description: The trainers.
                properties:
                  entrypoint:
                    description: The command of a trainer or parameter server. Quotes work as in a shell.
                    x-kubernetes-preserve-unknown-fields: true
                  envs:
                    description: Further environment variables, by name.
                    x-kubernetes-preserve-unknown-fields: true
                  etcd-endpoint:
                    description: "Not used: the job's images look for etcd in the master's pod."
                    x-kubernetes-preserve-unknown-fields: true
                  grace_period_seconds:
                    description: How long a pod has to stop.
                    x-kubernetes-preserve-unknown-fields: true
                  imagePullSecrets:
                    description: Secrets to pull the image with. Defaults to the trainers'.
                    x-kubernetes-preserve-unknown-fields: true
                  liveness_probe:
                    description: The container's liveness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  max-instance:
                    description: The most trainers. Defaults to min-instance.
                    x-kubernetes-preserve-unknown-fields: true
                  min-instance:
                    description: The fewest trainers, or the number of parameter servers.
                    x-kubernetes-preserve-unknown-fields: true
                  node_selector:
                    description: The pods' node selector.
                    x-kubernetes-preserve-unknown-fields: true
                  passes:
                    description: "For trainers: the number of epochs, unless spec.passes is set."
                    x-kubernetes-preserve-unknown-fields: true
                  pre_stop_cmd:
                    description: A command to run in the container before it is stopped.
                    x-kubernetes-preserve-unknown-fields: true
                  readiness_probe:
                    description: The container's readiness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  resources:
                    description: Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The pods' tolerations.
                    x-kubernetes-preserve-unknown-fields: true
                  workspace:
                    description: The trainers' folder, exported as TRAINER_PACKAGE.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              trainer_port:
                description: The first trainer port, when frame_work is set.
                x-kubernetes-preserve-unknown-fields: true
              trainer_ports_num:
                description: The number of trainer ports, when frame_work is set.
                x-kubernetes-preserve-unknown-fields: true
              volumes:
                description: Volumes for every role's pods.
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: >-
              The phase, its reason, scale records and replica statuses; and under bellows,
              what an ElasticJob's status has.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.bellows.trainers.running
      name: Running
      priority: 0
      type: integer
    - jsonPath: .status.bellows.trainers.desired
      name: Desired
      priority: 0
      type: integer
    - jsonPath: .status.bellows.restarts
      name: Restarts
      priority: 0
      type: integer
    - jsonPath: .status.bellows.reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.reason
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A job of the Paddle operator, served by Bellows.
        properties:
          spec:
            description: >-
              What to train. Keys match in any letter case, and an unknown one gives a
              warning event.
            properties:
              VolumeMounts:
                description: Where trainers and the master mount them.
                x-kubernetes-preserve-unknown-fields: true
              annotations:
                description: Further settings.
                properties:
                  priority:
                    description: Copied to a label on the pods. It has no effect on scaling.
                    x-kubernetes-preserve-unknown-fields: true
                  scheduler:
                    description: The scheduler of trainers and parameter servers, in place of schedulerName.
                    x-kubernetes-preserve-unknown-fields: true
                  usergroupid:
                    description: Not used.
                    x-kubernetes-preserve-unknown-fields: true
                  userid:
                    description: Not used.
                    x-kubernetes-preserve-unknown-fields: true
                  walltime:
                    description: End the job with Timeout this many seconds after it began to run.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              fault_tolerant:
                description: >-
                  Add a master, and replace trainers that fail. Without it, a trainer's failure
                  ends the job.
                x-kubernetes-preserve-unknown-fields: true
              frame_work:
                description: The framework, and how it is distributed.
                properties:
                  name:
                    description: paddle or tensorflow.
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: local, nccl2 or multi.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              host_network:
                description: Use the nodes' own network.
                x-kubernetes-preserve-unknown-fields: true
              image:
                description: The image of all three roles.
                x-kubernetes-preserve-unknown-fields: true
              is_nccl:
                description: "Without frame_work: train with NCCL, and no parameter servers."
                x-kubernetes-preserve-unknown-fields: true
              local_job:
                description: "Without frame_work: train without parameter servers, in one pod."
                x-kubernetes-preserve-unknown-fields: true
              master:
                description: The master of a fault-tolerant job, with its etcd.
                properties:
                  entrypoint:
                    description: The command of a trainer or parameter server. Quotes work as in a shell.
                    x-kubernetes-preserve-unknown-fields: true
                  envs:
                    description: Further environment variables, by name.
                    x-kubernetes-preserve-unknown-fields: true
                  etcd-endpoint:
                    description: "Not used: the job's images look for etcd in the master's pod."
                    x-kubernetes-preserve-unknown-fields: true
                  grace_period_seconds:
                    description: How long a pod has to stop.
                    x-kubernetes-preserve-unknown-fields: true
                  imagePullSecrets:
                    description: Secrets to pull the image with. Defaults to the trainers'.
                    x-kubernetes-preserve-unknown-fields: true
                  liveness_probe:
                    description: The container's liveness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  max-instance:
                    description: The most trainers. Defaults to min-instance.
                    x-kubernetes-preserve-unknown-fields: true
                  min-instance:
                    description: The fewest trainers, or the number of parameter servers.
                    x-kubernetes-preserve-unknown-fields: true
                  node_selector:
                    description: The pods' node selector.
                    x-kubernetes-preserve-unknown-fields: true
                  passes:
                    description: "For trainers: the number of epochs, unless spec.passes is set."
                    x-kubernetes-preserve-unknown-fields: true
                  pre_stop_cmd:
                    description: A command to run in the container before it is stopped.
                    x-kubernetes-preserve-unknown-fields: true
                  readiness_probe:
                    description: The container's readiness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  resources:
                    description: Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The pods' tolerations.
                    x-kubernetes-preserve-unknown-fields: true
                  workspace:
                    description: The trainers' folder, exported as TRAINER_PACKAGE.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              matrix:
                description: Do not set KUBERNETES_SERVICE_HOST.
                x-kubernetes-preserve-unknown-fields: true
              mountpath:
                description: Not used.
                x-kubernetes-preserve-unknown-fields: true
              nfsmount:
                description: Not used.
                x-kubernetes-preserve-unknown-fields: true
              passes:
                description: >-
                  The number of epochs, exported as PADDLE_INIT_NUM_PASSES. Defaults to
                  trainer.passes, or 1.
                x-kubernetes-preserve-unknown-fields: true
              podGroupName:
                description: The PodGroup for gang scheduling, which you create yourself.
                x-kubernetes-preserve-unknown-fields: true
              port:
                description: The first job port. Defaults to 7164.
                x-kubernetes-preserve-unknown-fields: true
              ports_num:
                description: The number of job ports for dense parameters. Defaults to 1.
                x-kubernetes-preserve-unknown-fields: true
              ports_num_for_sparse:
                description: The number of job ports for sparse parameters. Defaults to 1.
                x-kubernetes-preserve-unknown-fields: true
              pserver:
                description: The parameter servers.
                properties:
                  entrypoint:
                    description: The command of a trainer or parameter server. Quotes work as in a shell.
                    x-kubernetes-preserve-unknown-fields: true
                  envs:
                    description: Further environment variables, by name.
                    x-kubernetes-preserve-unknown-fields: true
                  etcd-endpoint:
                    description: "Not used: the job's images look for etcd in the master's pod."
                    x-kubernetes-preserve-unknown-fields: true
                  grace_period_seconds:
                    description: How long a pod has to stop.
                    x-kubernetes-preserve-unknown-fields: true
                  imagePullSecrets:
                    description: Secrets to pull the image with. Defaults to the trainers'.
                    x-kubernetes-preserve-unknown-fields: true
                  liveness_probe:
                    description: The container's liveness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  max-instance:
                    description: The most trainers. Defaults to min-instance.
                    x-kubernetes-preserve-unknown-fields: true
                  min-instance:
                    description: The fewest trainers, or the number of parameter servers.
                    x-kubernetes-preserve-unknown-fields: true
                  node_selector:
                    description: The pods' node selector.
                    x-kubernetes-preserve-unknown-fields: true
                  passes:
                    description: "For trainers: the number of epochs, unless spec.passes is set."
                    x-kubernetes-preserve-unknown-fields: true
                  pre_stop_cmd:
                    description: A command to run in the container before it is stopped.
                    x-kubernetes-preserve-unknown-fields: true
                  readiness_probe:
                    description: The container's readiness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  resources:
                    description: Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The pods' tolerations.
                    x-kubernetes-preserve-unknown-fields: true
                  workspace:
                    description: The trainers' folder, exported as TRAINER_PACKAGE.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              schedulerName:
                description: The pods' scheduler.
                x-kubernetes-preserve-unknown-fields: true
              suspend:
                description: Stop all pods and release their capacity. Only Bellows has this key.
                x-kubernetes-preserve-unknown-fields: true
              trainer:
                description: The trainers.
                properties:
                  entrypoint:
                    description: The command of a trainer or parameter server. Quotes work as in a shell.
                    x-kubernetes-preserve-unknown-fields: true
                  envs:
                    description: Further environment variables, by name.
                    x-kubernetes-preserve-unknown-fields: true
                  etcd-endpoint:
                    description: "Not used: the job's images look for etcd in the master's pod."
                    x-kubernetes-preserve-unknown-fields: true
                  grace_period_seconds:
                    description: How long a pod has to stop.
                    x-kubernetes-preserve-unknown-fields: true
                  imagePullSecrets:
                    description: Secrets to pull the image with. Defaults to the trainers'.
                    x-kubernetes-preserve-unknown-fields: true
                  liveness_probe:
                    description: The container's liveness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  max-instance:
                    description: The most trainers. Defaults to min-instance.
                    x-kubernetes-preserve-unknown-fields: true
                  min-instance:
                    description: The fewest trainers, or the number of parameter servers.
                    x-kubernetes-preserve-unknown-fields: true
                  node_selector:
                    description: The pods' node selector.
                    x-kubernetes-preserve-unknown-fields: true
                  passes:
                    description: "For trainers: the number of epochs, unless spec.passes is set."
                    x-kubernetes-preserve-unknown-fields: true
                  pre_stop_cmd:
                    description: A command to run in the container before it is stopped.
                    x-kubernetes-preserve-unknown-fields: true
                  readiness_probe:
                    description: The container's readiness probe.
                    x-kubernetes-preserve-unknown-fields: true
                  resources:
                    description: Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The pods' tolerations.
                    x-kubernetes-preserve-unknown-fields: true
                  workspace:
                    description: The trainers' folder, exported as TRAINER_PACKAGE.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              trainer_port:
                description: The first trainer port, when frame_work is set.
                x-kubernetes-preserve-unknown-fields: true
              trainer_ports_num:
                description: The number of trainer ports, when frame_work is set.
                x-kubernetes-preserve-unknown-fields: true
              volumes:
                description: Volumes for every role's pods.
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: >-
              The phase, its reason, scale records and replica statuses; and under bellows,
              what an ElasticJob's status has.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: false
    subresources:
      status: {}
