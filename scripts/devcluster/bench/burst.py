"""Jobs of four trainers, submitted all at once and timed until the last pod exists."""

from __future__ import annotations

import os
import signal
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from ..api import Json
from ..processes import Service
from ..tools import KUBERNETES
from .rig import (
    ELASTIC_JOBS,
    PODS,
    Rig,
    cpu_seconds,
    elastic_job,
    peak_bytes,
    per_job,
    pod_spec,
    rig,
)

_BATCH_JOBS = "/apis/batch/v1/namespaces/default/jobs"
_TRAINERS = 4


@dataclass
class Result:
    seconds: float
    writes: Counter[str] = field(default_factory=Counter)
    mebibytes: float = 0
    cpu_seconds: float = 0


@dataclass
class Burst:
    rig: Rig
    binary: Path
    jobs: int
    distinct: bool
    running: tuple[Service, str] | None = None

    def __post_init__(self) -> None:
        # The cluster's own controllers have done their part, and would only add noise.
        os.kill(self.rig.facts["pids"]["kube-controller-manager"], signal.SIGSTOP)

    def _spec(self, number: int) -> Json:
        spec = pod_spec(f"--seed={number}")
        if self.distinct:
            spec["containers"][0]["env"] = [{"name": "SEED", "value": str(number)}]
        return spec

    def bare_client(self) -> Result:
        numbers = range(self.jobs * _TRAINERS)
        pods = [{"metadata": {"name": f"pod-{n}"}, "spec": self._spec(n)} for n in numbers]
        started = time.monotonic()
        self.rig.create_all(PODS, pods)
        return Result(time.monotonic() - started, Counter({"POST pods": len(pods)}))

    def job_controller(self) -> Result:
        command = [
            str(KUBERNETES.bin / "kube-controller-manager"),
            f"--kubeconfig={self.rig.facts['kubeconfig']}",
            *("--controllers=job-controller", "--concurrent-job-syncs=10"),
            *("--kube-api-qps=5000", "--kube-api-burst=5000"),
            *("--leader-elect=false", "--secure-port=0"),
        ]
        manager = self.rig.supervisor.start("job-controller", command)
        self.rig.wait("the Job controller", lambda: manager.has_logged("Caches are synced"))

        def job(number: int) -> Json:
            size = {"parallelism": _TRAINERS, "completions": _TRAINERS, "completionMode": "Indexed"}
            spec = {**size, "template": {"spec": self._spec(number)}}
            return {"metadata": {"name": f"job-{number}"}, "spec": spec}

        return self._run(manager, _BATCH_JOBS, job)

    def bellows(self, binary: Path | None = None) -> Result:
        def job(number: int) -> Json:
            return elastic_job(f"job-{number}", _TRAINERS, _TRAINERS, {"spec": self._spec(number)})

        return self._run(self.rig.start_daemon(binary or self.binary), ELASTIC_JOBS, job)

    def _run(self, controller: Service, path: str, job: Callable[[int], Json]) -> Result:
        jobs, before = [job(number) for number in range(self.jobs)], self.rig.writes()
        started = time.monotonic()
        self.rig.create_all(path, jobs)
        pods = self.jobs * _TRAINERS
        self.rig.wait("the last pod", lambda: self.rig.count(PODS) >= pods, self.jobs / 10_000)
        seconds = time.monotonic() - started
        writes = self.rig.writes_once_quiet() - before
        del writes[f"POST {path.rsplit('/', 1)[1]}"]
        self.running = controller, path
        return Result(seconds, writes, peak_bytes(controller) / 2**20, cpu_seconds(controller))

    def clear(self) -> None:
        """Leaves the control plane as it was. Only its controller can release a job's pods."""
        if self.running:
            self.rig.delete_all(self.running[1])
            self.rig.writes_once_quiet(2)
        self.rig.delete_all(PODS)
        if self.running:
            self.rig.supervisor.discard(self.running[0])
        self.running = None


def _report(name: str, results: list[Result], jobs: int) -> Result:
    """Prints the medians, and returns them."""
    times = [result.seconds for result in results]
    writes = sorted((result.writes for result in results), key=lambda w: sum(w.values()))[-1]
    memory = median(result.mebibytes for result in results)
    cpu = median(result.cpu_seconds for result in results)
    print(f"{name}: {median(times):.1f} s ({min(times):.1f} to {max(times):.1f})", end="")
    print(f", {memory:.0f} MiB, {cpu:.2f} CPU s" if memory else "", end="")
    print(
        f", {sum(writes.values()) / jobs:.2f} writes per job: {per_job(writes, jobs)}", flush=True
    )
    return Result(median(times), writes, memory, cpu)


def compare(binary: Path, options: Namespace) -> None:
    with rig("--no-scheduler", f"--nodes={options.jobs // 2}x8") as cluster:
        burst = Burst(cluster, binary, options.jobs, options.distinct)
        arms: dict[str, Callable[[], Result]] = {
            "Bare client": burst.bare_client,
            "Job controller": burst.job_controller,
            "Bellows": burst.bellows,
        }
        if options.baseline:
            arms["Baseline"] = lambda: burst.bellows(options.baseline)
        results: dict[str, list[Result]] = {name: [] for name in arms}
        # They take turns at going first, since the control plane warms up and its history grows.
        for turn in range(options.rounds):
            for name in (list(arms) * 2)[turn % len(arms) :][: len(arms)]:
                burst.clear()
                results[name].append(arms[name]())
        medians = {name: _report(name, results[name], options.jobs) for name in arms}
    ours, bare = medians.pop("Bellows"), medians.pop("Bare client")
    for name, other in medians.items():
        print(
            f"Bellows / {name}: time {ours.seconds / other.seconds:.2f},"
            f" memory {ours.mebibytes / other.mebibytes:.2f},"
            f" CPU {ours.cpu_seconds / other.cpu_seconds:.2f}"
        )
    print(f"Bellows / Bare client: time {ours.seconds / bare.seconds:.2f}")


def scale(binary: Path, options: Namespace) -> None:
    results = []
    for jobs in (options.jobs, 10 * options.jobs):
        with rig("--no-scheduler", f"--nodes={jobs // 2}x8") as cluster:
            result = Burst(cluster, binary, jobs, options.distinct).bellows()
        results.append(_report(f"{jobs} jobs", [result], jobs))
    few, many = results
    time_ratio, memory_ratio = many.seconds / few.seconds, many.mebibytes / few.mebibytes
    print(
        f"Ten times the jobs: time {time_ratio:.1f}, memory {memory_ratio:.1f},"
        f" CPU {many.cpu_seconds / few.cpu_seconds:.1f}"
    )
