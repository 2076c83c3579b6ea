"""Healthy and broken jobs on a cluster with two bad nodes, under today's build and a release."""

from __future__ import annotations

import random
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from ..api import Json
from ..console import ScriptError
from ..hollow.nodes import CRASH_SECONDS
from ..hollow.pods import EXIT_CODE, RUN_SECONDS
from ..releases.binaries import binary_of, latest
from .attempts import Attempts
from .rig import Rig, elastic_job, pod_spec, rig

_NODES, _BAD_NODES = 50, 2
_JOBS, _BROKEN_JOBS = 200, 10
_NAMESPACES = [f"team-{number}" for number in range(1, 6)]
_GROUP_RUNTIMES = ("Torch", "Torch", "Gang", "TensorFlow")
# Short enough that the jobs fill the cluster, so that no node is left unused.
_ARRIVAL_SECONDS = 40
_RESTART_LIMIT = 5
# Only there to end a run in which some job never ends.
_PATIENCE_SECONDS = 600
_API = "/apis/bellows.dev/v1"


@dataclass(frozen=True)
class _Job:
    name: str
    namespace: str
    arrival: float
    runtime: str
    least: int
    most: int
    gpus: int
    seconds: int
    is_broken: bool

    def manifest(self) -> Json:
        spec = pod_spec()
        spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = self.gpus
        annotations = {RUN_SECONDS: str(self.seconds), EXIT_CODE: str(int(self.is_broken))}
        template = {"metadata": {"annotations": annotations}, "spec": spec}
        job = elastic_job(self.name, self.least, self.most, template)
        job["spec"]["runtime"] = self.runtime
        return job


@dataclass(frozen=True)
class _Result:
    """Each list has a line for each job or node that came off badly."""

    failed_healthy: list[str]
    not_at_limit: list[str]
    good_nodes_blamed: list[str]
    bad_nodes_blamed: int
    lost_gpu_seconds: float
    seconds: float


def _draw_job(rng: random.Random, number: int) -> _Job:
    is_broken, least = number < _BROKEN_JOBS, rng.choice([1, 1, 2, 2, 4, 8])
    # A broken job is a group of fixed size, so that each of its attempts is one crash.
    is_elastic = not is_broken and rng.random() < 0.2
    return _Job(
        name=f"{'broken' if is_broken else 'healthy'}-{number}",
        namespace=rng.choice(_NAMESPACES),
        arrival=rng.uniform(0, _ARRIVAL_SECONDS),
        runtime=rng.choice(_GROUP_RUNTIMES if is_broken else [*_GROUP_RUNTIMES, "Independent"]),
        least=least,
        most=least * 2 if is_elastic else least,
        gpus=rng.choice([1, 1, 2, 4]),
        seconds=rng.randint(1, 5) if is_broken else rng.randint(5, 40),
        is_broken=is_broken,
    )


def _prepare(cluster: Rig, bad_nodes: set[str]) -> None:
    for node in bad_nodes:
        patch = {"metadata": {"annotations": {CRASH_SECONDS: "2"}}}
        cluster.api.request("PATCH", f"/api/v1/nodes/{node}", patch)
    cluster.create_all("/api/v1/namespaces", ({"metadata": {"name": n}} for n in _NAMESPACES))
    accounts = [f"/api/v1/namespaces/{name}/serviceaccounts/default" for name in _NAMESPACES]
    cluster.wait("the service accounts", lambda: all(map(cluster.api.find, accounts)))


def _statuses(cluster: Rig) -> dict[str, Json]:
    jobs = cluster.api.request("GET", f"{_API}/elasticjobs")["items"]
    return {job["metadata"]["name"]: job.get("status", {}) for job in jobs}


def _play(cluster: Rig, jobs: list[_Job]) -> float:
    """Returns how long it took until every job had ended."""
    start = time.monotonic()
    for job in sorted(jobs, key=lambda job: job.arrival):
        time.sleep(max(0, start + job.arrival - time.monotonic()))
        path = f"{_API}/namespaces/{job.namespace}/elasticjobs"
        cluster.api.request("POST", path, job.manifest())

    def is_over() -> bool:
        have_ended = all("completionTime" in status for status in _statuses(cluster).values())
        return have_ended or time.monotonic() - start > _PATIENCE_SECONDS

    cluster.wait("the jobs to end", is_over, pause=3)
    return time.monotonic() - start


def _run(binary: Path, jobs: list[_Job], bad_nodes: set[str]) -> _Result:
    with rig(f"--nodes={_NODES}x8") as cluster:
        _prepare(cluster, bad_nodes)
        cluster.start_daemon(binary)
        attempts = Attempts(cluster.api)
        seconds = _play(cluster, jobs)
        # The last job's evidence may still be on its way.
        cluster.writes_once_quiet(3)
        statuses = _statuses(cluster)
        is_served = any(
            resource["name"] == "suspectnodes"
            for resource in cluster.api.request("GET", _API)["resources"]
        )
        records = cluster.api.request("GET", f"{_API}/suspectnodes")["items"] if is_served else []
        crashes = {
            job: attempts.crashed(job.name, is_group=job.runtime != "Independent") for job in jobs
        }

    def describe(job: _Job) -> str:
        status = statuses[job.name]
        state = f"{status.get('phase')}: {status.get('message')}"
        return f"{job.namespace}/{job.name} crashed {len(crashes[job])} times, and is {state}"

    def stopped_at_limit(job: _Job) -> bool:
        status = statuses[job.name]
        ending = (status.get("reason"), status.get("restarts"), len(crashes[job]))
        return ending == ("RestartLimitExceeded", _RESTART_LIMIT, _RESTART_LIMIT + 1)

    healthy = [job for job in jobs if not job.is_broken]
    blamed = {record["metadata"]["name"]: record["status"]["message"] for record in records}
    return _Result(
        failed_healthy=[
            describe(job) for job in healthy if statuses[job.name].get("phase") != "Succeeded"
        ],
        not_at_limit=[describe(job) for job in jobs if job.is_broken and not stopped_at_limit(job)],
        good_nodes_blamed=[
            f"{n} is blamed: {why}" for n, why in blamed.items() if n not in bad_nodes
        ],
        bad_nodes_blamed=len(bad_nodes & blamed.keys()),
        lost_gpu_seconds=sum(
            pod.gpu_seconds() for job in healthy for attempt in crashes[job] for pod in attempt
        ),
        seconds=seconds,
    )


def _report(name: str, result: _Result) -> None:
    print(
        f"{name}, in {result.seconds:.0f} s:\n"
        f"  healthy jobs that failed: {len(result.failed_healthy)} of {_JOBS - _BROKEN_JOBS}\n"
        "  broken jobs that stopped exactly at the limit: "
        f"{_BROKEN_JOBS - len(result.not_at_limit)} of {_BROKEN_JOBS}\n"
        f"  good nodes blamed: {len(result.good_nodes_blamed)} of {_NODES - _BAD_NODES}\n"
        f"  bad nodes blamed: {result.bad_nodes_blamed} of {_BAD_NODES}\n"
        f"  GPU time that healthy jobs lost to crashes: {result.lost_gpu_seconds:.0f} s",
        flush=True,
    )


def compare(binary: Path, options: Namespace) -> None:
    baseline = options.baseline or binary_of(latest())
    rng = random.Random(options.seed)
    bad_nodes = {f"n{number}" for number in rng.sample(range(1, _NODES + 1), _BAD_NODES)}
    jobs = [_draw_job(rng, number) for number in range(_JOBS)]
    print(f"Seed {options.seed}. The bad nodes are {' and '.join(sorted(bad_nodes))}.", flush=True)

    today = _run(binary, jobs, bad_nodes)
    _report("Bellows", today)
    _report("Baseline", _run(baseline.absolute(), jobs, bad_nodes))
    if faults := today.failed_healthy + today.not_at_limit + today.good_nodes_blamed:
        raise ScriptError("\n  ".join(["with today's build:", *faults]))
