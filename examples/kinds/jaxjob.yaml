# Two JAX processes.
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: jax
spec:
  runPolicy: {backoffLimit: 3}
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: jax
              image: example.com/train:1
              command: [python, /examples/launchers/train_jax.py, --checkpoint-dir=/checkpoints, --steps=20]
              volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
          volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
