# A step that prepares the data, and then two workers that meet at the first one's host name.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: set
spec:
  failurePolicy: {maxRestarts: 2}
  replicatedJobs:
    - name: prepare
      template:
        spec:
          template:
            spec:
              containers:
                - name: prepare
                  image: example.com/train:1
                  command: [touch, /checkpoints/data]
                  volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
              volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
    - name: workers
      dependsOn: [{name: prepare, status: Complete}]
      template:
        spec:
          parallelism: 2
          completions: 2
          backoffLimit: 0
          template:
            spec:
              containers:
                - name: worker
                  image: example.com/train:1
                  command:
                    - sh
                    - -c
                    - >-
                      test -e /checkpoints/data &&
                      torchrun --nnodes=2 --node_rank=$JOB_COMPLETION_INDEX --master_addr=set-workers-0-0.set
                      /examples/launchers/train_ddp.py --checkpoint-dir=/checkpoints --steps=20
                  volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
              volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
