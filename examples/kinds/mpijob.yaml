# A launcher and two workers. Once it is converted, the image needs no sshd.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
            - name: launcher
              image: example.com/train:1
              command: [mpirun, python, -c]
              args: ["from mpi4py import MPI; world = MPI.COMM_WORLD; print(f'ranks: {world.allreduce(1)}')"]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: example.com/train:1
              command: [/usr/sbin/sshd, -De]
