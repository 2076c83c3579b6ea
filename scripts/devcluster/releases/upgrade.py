"""Starts jobs under a release and swaps in today's binary. No pod may be replaced, and the jobs
must then resize and finish. A rollback from today's binary to the release is checked likewise."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from ..api import Json
from ..console import ScriptError, raise_on_stop_signals, say
from ..launch import daemon_binary
from . import binaries
from .manifests import RUNTIMES, TRANSFERS, elastic_job, training_job
from .scene import Scene, is_running, private_scene

# Longer than the daemon's time between passes.
_WATCH_SECONDS = 5


def _start_jobs(scene: Scene) -> Sequence[Json]:
    jobs = [scene.create(elastic_job(runtime.lower(), runtime, 1, 2)) for runtime in RUNTIMES]
    stored = scene.create(elastic_job("stored", "Torch", 1, 2, **TRANSFERS))
    scene.bind_claim(stored)
    scene.end_transfer(stored, "Download")
    jobs += [stored, scene.create(training_job("tj", 1, 2)), scene.create_ffdl_job("learners")]
    for job in jobs:
        scene.runs(job, 2)
    return jobs


def _running_pods(scene: Scene, jobs: Sequence[Json]) -> set[tuple[str, str]]:
    pods = (pod for job in jobs for pod in scene.owned(job, "Pod") if is_running(pod))
    return {(pod["metadata"]["name"], pod["metadata"]["uid"]) for pod in pods}


def _resize_and_finish(scene: Scene, job: Json) -> None:
    # An FfDL job has a fixed size.
    for size in () if "ffdl" in job["spec"] else (3, 1):
        if job["kind"] == "TrainingJob":
            scene.edit(job, trainer={"max-instance": size})
        else:
            scene.edit(job, trainers={"max": size})
        scene.runs(job, size)
    scene.end_training(job)
    if job["metadata"]["name"] == "stored":
        scene.end_transfer(job, "Upload")
    scene.shows(job, phase="Succeeded", restarts=0, interruptions=0)


def _swap(old: Path, new: Path) -> None:
    with private_scene() as scene:
        scene.start_daemon(old)
        jobs = _start_jobs(scene)
        before = _running_pods(scene, jobs)
        scene.stop(scene.daemon)
        scene.start_daemon(new)
        # Once this runs, the new daemon has planned for the whole cluster.
        scene.runs(scene.create(elastic_job("probe", "Gang", 1, 1)), 1)
        time.sleep(_WATCH_SECONDS)
        if changed := before ^ _running_pods(scene, jobs):
            names = ", ".join(sorted({name for name, _ in changed}))
            raise scene.daemon.failure(f"these pods were replaced: {names}")
        for job in jobs:
            _resize_and_finish(scene, job)
        say(f"{len(jobs)} jobs kept their {len(before)} pods, and went on to succeed")
    # Cleaning up has turned them off.
    raise_on_stop_signals()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    binaries.add_option(parser)
    release, today = binaries.binary_of(parser.parse_args().release), daemon_binary()
    if release.samefile(today):
        raise ScriptError("the release's binary is today's too, so there is nothing to swap")
    say("upgrading")
    _swap(release, today)
    say("rolling back")
    _swap(today, release)
    return 0
