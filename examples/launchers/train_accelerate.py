"""Hugging Face Accelerate. Run it with `accelerate launch train_accelerate.py`.

It ends early when a file named `finish` appears beside its checkpoints.
"""

import argparse
import time
from pathlib import Path

import torch
from accelerate import Accelerator


def log(folder: Path, line: str) -> None:
    with (folder / "train.log").open("a") as file:
        print(line, file=file)


def train(accelerator: Accelerator, folder: Path, steps: int, step_seconds: float) -> None:
    world = accelerator.num_processes
    model = torch.nn.Linear(8, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
    # A checkpoint counts once it is marked, since a kill may cut one short.
    step = max((int(mark.parent.name[5:]) for mark in folder.glob("step_*/complete")), default=0)
    if step:
        accelerator.load_state(str(folder / f"step_{step}"))
    if accelerator.is_main_process:
        log(folder, f"start step {step} trainers {world}")

    while step < steps:
        inputs = torch.randn(16, 8, device=accelerator.device)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        step += 1
        if accelerator.is_main_process:
            log(folder, f"step {step} trainers {world}")
        if step % 10 == 0:
            accelerator.save_state(str(folder / f"step_{step}"))
            accelerator.wait_for_everyone()
            if accelerator.is_main_process:
                (folder / f"step_{step}" / "complete").touch()
            accelerator.print(f"step {step}/{steps} loss {loss.item():.4f}, saved checkpoint")
        time.sleep(step_seconds)
        if (folder / "finish").exists():
            accelerator.set_trigger()
        if accelerator.check_trigger():
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("checkpoints"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    args = parser.parse_args()
    args.checkpoint_dir.mkdir(parents=True, exist_ok=True)
    accelerator = Accelerator()
    train(accelerator, args.checkpoint_dir, args.steps, args.step_seconds)
    accelerator.free_memory()
    accelerator.end_training()


if __name__ == "__main__":
    main()
