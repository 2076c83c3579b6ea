"""Hugging Face Trainer. Run it with `python train_trainer.py`, or with any launcher.

It ends early when a file named `finish` appears beside its checkpoints.
"""

# mypy: disable-error-code="misc"
import argparse
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import Trainer, TrainerCallback, TrainingArguments


def log(folder: Path, line: str) -> None:
    with (folder / "train.log").open("a") as file:
        print(line, file=file)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.mse_loss(self.layer(inputs), labels)}


class Follow(TrainerCallback):
    def __init__(self, folder: Path, step_seconds: float) -> None:
        self.folder, self.step_seconds = folder, step_seconds

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: object) -> None:
        if state.is_world_process_zero:
            log(self.folder, f"start step {state.global_step} trainers {args.world_size}")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: object) -> None:
        if state.is_world_process_zero:
            log(self.folder, f"step {state.global_step} trainers {args.world_size}")
        time.sleep(self.step_seconds)
        finish = torch.tensor(int((self.folder / "finish").exists()), device=args.device)
        if args.world_size > 1:
            dist.all_reduce(finish)
        if finish.item():
            control.should_training_stop = True

    def on_save(self, args: Any, state: Any, control: Any, **_: object) -> None:
        # Trainer writes in place, so a checkpoint counts only once it is marked.
        if args.world_size > 1:
            dist.barrier()
        if state.is_world_process_zero:
            (self.folder / f"checkpoint-{state.global_step}" / "complete").touch()


def train(folder: Path, steps: int, step_seconds: float) -> None:
    settings = TrainingArguments(
        output_dir=str(folder), max_steps=steps, learning_rate=0.01, save_steps=10, logging_steps=10
    )
    rows = torch.randn(960, 8, generator=torch.Generator().manual_seed(0))
    data = [{"inputs": row, "labels": row.sum(0, keepdim=True)} for row in rows]
    trainer = Trainer(
        Model(), settings, train_dataset=data, callbacks=[Follow(folder, step_seconds)]
    )
    saved = [int(mark.parent.name.split("-")[1]) for mark in folder.glob("checkpoint-*/complete")]
    trainer.train(str(folder / f"checkpoint-{max(saved)}") if saved else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("checkpoints"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    args = parser.parse_args()
    train(args.checkpoint_dir, args.steps, args.step_seconds)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
