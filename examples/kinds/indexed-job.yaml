# Two pods that find each other through a Service of the job's own.
apiVersion: v1
kind: Service
metadata:
  name: peers
spec:
  clusterIP: None
  selector: {job-name: indexed}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: peers
      containers:
        - name: trainer
          image: example.com/train:1
          command:
            - sh
            - -c
            - >-
              torchrun --nnodes 2 --node_rank $JOB_COMPLETION_INDEX --master_addr indexed-0.peers
              /examples/launchers/train_ddp.py --checkpoint-dir=/checkpoints --steps=20
          volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
      volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
