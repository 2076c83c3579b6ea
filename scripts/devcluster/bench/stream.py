"""One elastic job on a full cluster, while small jobs keep arriving, under default flags."""

from __future__ import annotations

import random
import time
from argparse import Namespace
from pathlib import Path
from statistics import mean

from ..hollow.pods import RUN_SECONDS
from ..launch import start_daemon
from .attempts import Attempts
from .rig import ELASTIC_JOBS, Rig, elastic_job, pod_spec, rig

_SECONDS = 240
_LARGE = "large"


def _submit_small_jobs(cluster: Rig, rng: random.Random, until: float) -> dict[str, float]:
    """Returns when each was submitted."""
    submitted: dict[str, float] = {}
    while (now := time.monotonic()) < until:
        name, size = f"small-{len(submitted)}", rng.randint(1, 2)
        metadata = {"annotations": {RUN_SECONDS: str(rng.randint(30, 90))}}
        job = elastic_job(name, size, size, {"metadata": metadata, "spec": pod_spec()})
        cluster.api.request("POST", ELASTIC_JOBS, job)
        submitted[name] = now
        time.sleep(rng.uniform(10, 20))
    return submitted


def _run(binary: Path, seed: int) -> str:
    with rig("--nodes=4x8") as cluster:
        start_daemon(cluster.supervisor, binary, Path(cluster.facts["kubeconfig"]), ())
        attempts = Attempts(cluster.api)

        def trainers(job: str) -> list[float]:
            return [trainer.started for trainer in attempts.of(job)]

        cluster.api.request("POST", ELASTIC_JOBS, elastic_job(_LARGE, 8, 32, {"spec": pod_spec()}))
        cluster.wait("the large job", lambda: len(trainers(_LARGE)) == 32)
        start = time.monotonic()
        end = start + _SECONDS
        submitted = _submit_small_jobs(cluster, random.Random(seed), end)
        cluster.wait("the last small job", lambda: all(map(trainers, submitted)))

        runs: dict[str, tuple[float, float]] = {}
        for trainer in attempts.of(_LARGE):
            began, stopped = runs.get(trainer.attempt, (start, end))
            runs[trainer.attempt] = max(began, trainer.started), min(stopped, trainer.ended or end)
        longest = max(stopped - began for began, stopped in runs.values())
        restarts = sum(stopped < end for _, stopped in runs.values())
        waits = [max(trainers(name)) - since for name, since in submitted.items()]
    return (
        f"{restarts} restarts, longest run {longest:.0f} s;"
        f" {len(waits)} small jobs waited {mean(waits):.1f} s on average,"
        f" {max(waits):.1f} s at most"
    )


def measure(binary: Path, options: Namespace) -> None:
    for name, each in (("Bellows", binary), ("Baseline", options.baseline)):
        if each:
            print(f"{name}: {_run(each, options.seed)}", flush=True)
