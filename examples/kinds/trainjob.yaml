# Two nodes under Kubeflow, and from 2 to 4 under Bellows.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: ddp
  annotations:
    bellows.dev/min-nodes: "2"
    bellows.dev/max-nodes: "4"
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    image: example.com/train:1
    command: [torchrun, /examples/launchers/train_ddp.py, --checkpoint-dir=/checkpoints, --steps=20]
    numNodes: 2
  runtimePatches:
    - manager: example.com/storage
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        containers: [{name: node, volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]}]
                        volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
