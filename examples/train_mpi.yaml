# Runs train_mpi.py under one mpirun on 2 to 8 GPUs, as many as the cluster can spare.
# Put in your own image, which needs no sshd, and a volume that every node can write (ReadWriteMany).
apiVersion: bellows.dev/v1
kind: ElasticJob
metadata:
  name: train-mpi
spec:
  runtime: MPI
  trainers:
    min: 2
    max: 8
    template:
      spec:
        containers:
          - name: trainer
            image: example.com/train:1
            # Only trainer 0 runs this. Without -np, mpirun starts one rank for each GPU of each trainer.
            command: [mpirun, python, /examples/train_mpi.py]
            args: [--checkpoint-dir=/checkpoints/train-mpi]
            resources:
              limits:
                nvidia.com/gpu: 1
            volumeMounts:
              - name: checkpoints
                mountPath: /checkpoints
        volumes:
          - name: checkpoints
            persistentVolumeClaim:
              claimName: checkpoints
