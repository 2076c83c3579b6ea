"""PyTorch Lightning. Run it with `python train_lightning.py` or `torchrun train_lightning.py`.

It ends early when a file named `finish` appears beside its checkpoints.
"""

# mypy: disable-error-code="misc"
import argparse
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader


def log(folder: Path, line: str) -> None:
    with (folder / "train.log").open("a") as file:
        print(line, file=file)


class Model(lightning.LightningModule):
    def __init__(self, folder: Path, step_seconds: float) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
        self.folder, self.step_seconds = folder, step_seconds

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(inputs), inputs.sum(1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def on_train_start(self) -> None:
        if self.trainer.is_global_zero:
            log(self.folder, f"start step {self.global_step} trainers {self.trainer.world_size}")

    def on_train_batch_end(self, *_: object) -> None:
        if self.trainer.is_global_zero:
            log(self.folder, f"step {self.global_step} trainers {self.trainer.world_size}")
        time.sleep(self.step_seconds)
        finish = (self.folder / "finish").exists()
        self.trainer.should_stop = self.trainer.strategy.reduce_boolean_decision(finish, all=False)


class MarkedCheckpoint(ModelCheckpoint):
    """A kill may cut a checkpoint short, so one counts only once it is marked."""

    def _save_checkpoint(self, trainer: lightning.Trainer, filepath: str) -> None:
        super()._save_checkpoint(trainer, filepath)
        if trainer.is_global_zero:
            Path(filepath).with_suffix(".complete").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("checkpoints"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    args = parser.parse_args()
    folder = args.checkpoint_dir
    folder.mkdir(parents=True, exist_ok=True)
    saver = MarkedCheckpoint(
        folder, "{step:08}", every_n_train_steps=10, save_top_k=-1, enable_version_counter=False
    )
    trainer = lightning.Trainer(max_steps=args.steps, callbacks=[saver], logger=False)
    newest = max(folder.glob("*.complete"), default=None)
    trainer.fit(
        Model(folder, args.step_seconds),
        DataLoader(torch.randn(9600, 8), batch_size=16),
        ckpt_path=newest and newest.with_suffix(".ckpt"),
    )


if __name__ == "__main__":
    main()
