# A master and a worker under Volcano's pytorch plugin.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: volcano
spec:
  minAvailable: 2
  schedulerName: volcano
  plugins:
    pytorch: [--master=master, --worker=worker, --port=29500]
  tasks:
    - name: master
      replicas: 1
      policies: [{event: TaskCompleted, action: CompleteJob}]
      template: &pod
        spec:
          restartPolicy: OnFailure
          containers:
            - name: trainer
              image: example.com/train:1
              command:
                - sh
                - -c
                - >-
                  torchrun --nnodes=2 --node_rank=$RANK --master_addr=$VC_MASTER_HOSTS --master_port=$MASTER_PORT
                  /examples/launchers/train_ddp.py --checkpoint-dir=/checkpoints --steps=20
              volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
          volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
    - name: worker
      replicas: 1
      template: *pod
