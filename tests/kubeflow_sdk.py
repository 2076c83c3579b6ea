"""A researcher's use of Kubeflow's SDK. `tests/cluster/kinds/real.rs` checks what it prints."""

import sys
import time

from kubeflow.trainer import CustomTrainer, TrainerClient


def fit() -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    weights = torch.zeros(4)
    for _ in range(100):
        inputs = torch.randn(32, 4)
        gradient = inputs.T @ (inputs @ weights - inputs.sum(1)) / 32
        dist.all_reduce(gradient)
        weights -= 0.1 * gradient / dist.get_world_size()
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} learnt {weights.mean():.2f}")
    dist.destroy_process_group()


def train(client: TrainerClient) -> None:
    print("runtimes:", [runtime.name for runtime in client.list_runtimes()])
    name = client.train(trainer=CustomTrainer(func=fit, num_nodes=2))
    print("listed:", [job.name == name for job in client.list_jobs()])
    for status in ("Running", "Complete"):
        print("status:", client.wait_for_job_status(name, status={status}, timeout=170).status)
    for step in ("node-0", "node-1"):
        print(*client.get_job_logs(name, step=step), sep="\n")
    client.delete_job(name)
    print("left:", client.list_jobs())


def watch(client: TrainerClient, name: str) -> None:
    shown = None
    while shown is None or not shown.startswith("Complete"):
        job = client.get_job(name)
        running = sum(step.status == "Running" for step in job.steps)
        if (now := f"{job.status} with {running} of {job.num_nodes}") != shown:
            print(shown := now, flush=True)
        time.sleep(0.5)


if __name__ == "__main__":
    if sys.argv[1] == "watch":
        watch(TrainerClient(), sys.argv[2])
    else:
        train(TrainerClient())
