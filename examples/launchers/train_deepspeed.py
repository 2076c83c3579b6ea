"""DeepSpeed. Run it with `deepspeed train_deepspeed.py`.

It uses no ZeRO stage, because those checkpoints load only at the size that wrote them.
It ends early when a file named `finish` appears beside its checkpoints.
"""

import argparse
import time
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist

CONFIG = {
    "train_micro_batch_size_per_gpu": 16,
    "optimizer": {"type": "Adam", "params": {"lr": 0.01, "torch_adam": True}},
}


def log(folder: Path, line: str) -> None:
    with (folder / "train.log").open("a") as file:
        print(line, file=file)


def train(folder: Path, steps: int, step_seconds: float) -> None:
    model = torch.nn.Linear(8, 1)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=CONFIG
    )
    rank, world = dist.get_rank(), dist.get_world_size()
    # A checkpoint counts once it is marked, since a kill may cut one short.
    saved = [int(mark.parent.name) for mark in folder.glob("*/complete")]
    if saved:
        engine.load_checkpoint(folder, tag=str(max(saved)))
    if rank == 0:
        log(folder, f"start step {engine.global_steps} trainers {world}")

    while engine.global_steps < steps:
        inputs = torch.randn(16, 8, device=engine.device)
        loss = torch.nn.functional.mse_loss(engine(inputs), inputs.sum(1, keepdim=True))
        engine.backward(loss)
        engine.step()
        step = engine.global_steps
        if rank == 0:
            log(folder, f"step {step} trainers {world}")
        if step % 10 == 0:
            engine.save_checkpoint(folder, tag=str(step))
            if rank == 0:
                (folder / str(step) / "complete").touch()
                print(f"step {step}/{steps} loss {loss.item():.4f}, saved checkpoint")
        time.sleep(step_seconds)
        finish = torch.tensor(int((folder / "finish").exists()), device=engine.device)
        dist.all_reduce(finish)
        if finish.item():
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("checkpoints"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    parser.add_argument("--local_rank", type=int, help="passed by the launcher")
    args = parser.parse_args()
    args.checkpoint_dir.mkdir(parents=True, exist_ok=True)
    # On the CPU, DeepSpeed would compile this extension at the start, which needs a C++ compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    train(args.checkpoint_dir, args.steps, args.step_seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
