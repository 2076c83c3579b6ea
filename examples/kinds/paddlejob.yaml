# Two workers under Paddle's launcher.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddle
spec:
  runPolicy: {backoffLimit: 3}
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: paddle
              image: example.com/train:1
              command: [python, -m, paddle.distributed.launch, /examples/train_paddle.py]
              args: [--checkpoint-dir=/checkpoints, --steps=20]
              volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
          volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
