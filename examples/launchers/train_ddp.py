"""Plain DistributedDataParallel. Run it with `torchrun train_ddp.py` or `python train_ddp.py`.

It ends early when a file named `finish` appears beside its checkpoint.
"""

import argparse
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def log(folder: Path, line: str) -> None:
    with (folder / "train.log").open("a") as file:
        print(line, file=file)


def train(folder: Path, steps: int, step_seconds: float) -> None:
    rank, world = dist.get_rank(), dist.get_world_size()
    model = DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    checkpoint, step = folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.module.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    if rank == 0:
        log(folder, f"start step {step} trainers {world}")

    while step < steps:
        inputs = torch.randn(16, 8)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if rank == 0:
            log(folder, f"step {step} trainers {world}")
        if rank == 0 and step % 10 == 0:
            state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "step": step}, folder / "checkpoint.tmp")
            (folder / "checkpoint.tmp").replace(checkpoint)
            print(f"step {step}/{steps} loss {loss.item():.4f}, saved checkpoint")
        time.sleep(step_seconds)
        finish = torch.tensor(int((folder / "finish").exists()))
        dist.all_reduce(finish)
        if finish.item():
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("checkpoints"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    args = parser.parse_args()
    args.checkpoint_dir.mkdir(parents=True, exist_ok=True)
    dist.init_process_group("gloo")
    train(args.checkpoint_dir, args.steps, args.step_seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
