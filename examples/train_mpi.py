"""Fits a line with one MPI rank for each slot, and resumes at any number of ranks.

Usage: mpirun python train_mpi.py --checkpoint-dir DIR
"""

from __future__ import annotations

import argparse
import json
import random
import signal
import threading
import time
from pathlib import Path

from mpi4py import MPI

SLOPE = 3.0
BATCH = 32
LEARNING_RATE = 0.1


def save(checkpoint: Path, step: int, slope: float) -> None:
    partial = checkpoint.with_suffix(".partial")
    partial.write_text(json.dumps({"step": step, "slope": slope}))
    partial.replace(checkpoint)
    print(f"checkpoint step {step}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint-dir", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--step-seconds", type=float, default=0.1)
    arguments = parser.parse_args()

    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    world, checkpoint = MPI.COMM_WORLD, arguments.checkpoint_dir / "checkpoint.json"
    state = {"step": 0, "slope": 0.0}
    if world.rank == 0:
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        if checkpoint.exists():
            state = json.loads(checkpoint.read_text())
        print(f"start step {state['step']} ranks {world.size}")
    state = world.bcast(state)
    slope = state["slope"]

    for step in range(int(state["step"]) + 1, arguments.steps + 1):
        points = [random.uniform(-1, 1) for _ in range(BATCH)]
        errors = [(slope - SLOPE) * x for x in points]
        samples = BATCH * world.size
        loss = world.allreduce(sum(error**2 for error in errors)) / samples
        gradient = world.allreduce(sum(2 * error * x for error, x in zip(errors, points))) / samples
        slope -= LEARNING_RATE * gradient
        time.sleep(arguments.step_seconds)
        # The ranks hear of a stop at different moments, and must all leave after the same step.
        stops = world.allreduce(told_to_stop.is_set(), op=MPI.LOR)
        if world.rank == 0:
            print(f"step {step}/{arguments.steps} loss {loss:.5f}")
            if stops or step % 50 == 0 or step == arguments.steps:
                save(checkpoint, step, slope)
        if stops:
            break


if __name__ == "__main__":
    main()
