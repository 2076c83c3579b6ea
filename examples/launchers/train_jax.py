"""Data-parallel JAX. Run it with `python train_jax.py`.

It ends early when a file named `finish` appears beside its checkpoint.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def log(folder: Path, line: str) -> None:
    with (folder / "train.log").open("a") as file:
        print(line, file=file)


def loss_of(weights: Any, inputs: Any) -> Any:
    return ((inputs @ weights - inputs.sum(1)) ** 2).mean()


def update(weights: Any, inputs: Any) -> Any:
    loss, gradient = jax.value_and_grad(loss_of)(weights, inputs)
    return weights - 0.01 * gradient, loss


def train(folder: Path, steps: int, step_seconds: float) -> None:
    rank, world = jax.process_index(), jax.process_count()
    mesh = Mesh(jax.devices(), ("data",))
    split, replicated = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["data"], []))
    train_step = jax.jit(update, out_shardings=replicated)
    checkpoint, weights, step = folder / "checkpoint.npz", np.zeros(8, np.float32), 0
    if checkpoint.exists():
        with np.load(checkpoint) as saved:
            weights, step = saved["weights"], int(saved["step"])
    weights = jax.make_array_from_process_local_data(replicated, weights)
    if rank == 0:
        log(folder, f"start step {step} trainers {world}")

    while step < steps:
        batch = np.random.default_rng([rank, step]).standard_normal((16, 8), np.float32)
        weights, loss = train_step(weights, jax.make_array_from_process_local_data(split, batch))
        step += 1
        if rank == 0:
            log(folder, f"step {step} trainers {world}")
        if rank == 0 and step % 10 == 0:
            np.savez(folder / "partial.npz", weights=weights, step=step)
            (folder / "partial.npz").replace(checkpoint)
            print(f"step {step}/{steps} loss {float(loss):.4f}, saved checkpoint")
        time.sleep(step_seconds)
        # So that two collectives are never in flight at once.
        weights.block_until_ready()
        if multihost_utils.process_allgather((folder / "finish").exists()).any():
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("checkpoints"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--step-seconds", type=float, default=0, help="pause after each step")
    args = parser.parse_args()
    args.checkpoint_dir.mkdir(parents=True, exist_ok=True)
    # JAX would otherwise catch SIGTERM, for scripts that ask it whether they were preempted.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize()
    train(args.checkpoint_dir, args.steps, args.step_seconds)


if __name__ == "__main__":
    main()
