"""With hollow kubelets: the writes of jobs at rest, and reaction times beside them."""

from __future__ import annotations

import math
import queue
import threading
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..api import ApiError, Json
from .rig import ELASTIC_JOBS, PODS, Rig, cpu_seconds, elastic_job, per_job, pod_spec, rig

_CYCLES = 100
_QUIET_SECONDS = 60
# Those of the scheduler and the kubelet, and the submissions.
_OTHERS = ("POST pods/binding", "PATCH pods/status", "PUT pods/status", "POST elasticjobs")


class _PodWatch:
    """When each change to the probes' pods arrived."""

    def __init__(self, cluster: Rig) -> None:
        self._events: queue.Queue[tuple[float, Json]] = queue.Queue()
        version = cluster.api.request("GET", f"{PODS}?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, args=(cluster, version), daemon=True).start()

    def _follow(self, cluster: Rig, version: str) -> None:
        with suppress(ApiError):
            while True:
                for event in cluster.api.watch(PODS, {"labelSelector": "probe"}, version):
                    version = event["object"]["metadata"]["resourceVersion"]
                    self._events.put((time.monotonic(), event))

    def forget(self) -> None:
        while not self._events.empty():
            self._events.get()

    def first(self, job: str, matches: Callable[[str, Json], bool]) -> float:
        while True:
            arrival, event = self._events.get(timeout=120)
            metadata = event["object"]["metadata"]
            if metadata.get("name", "").startswith(job) and matches(event["type"], metadata):
                return arrival


def _runs(cluster: Rig, job: str, size: int) -> None:
    def is_running() -> bool:
        status = cluster.api.request("GET", f"{ELASTIC_JOBS}/{job}").get("status", {})
        return (status.get("phase"), status.get("trainers", {}).get("running")) == ("Running", size)

    cluster.wait(f"{job} to run {size} trainers", is_running)


def _reactions(cluster: Rig) -> tuple[list[float], list[float]]:
    """On the one free node, a job is shrunk for a newcomer and grows back, again and again."""
    metadata = {"labels": {"probe": ""}, "annotations": {"hollow.bellows.dev/stop-seconds": "0"}}
    template, watch = {"metadata": metadata, "spec": pod_spec()}, _PodWatch(cluster)
    cluster.api.request("POST", ELASTIC_JOBS, elastic_job("elastic", 2, 8, template))
    shrinks, grows = [], []
    for cycle in range(_CYCLES):
        _runs(cluster, "elastic", 8)
        watch.forget()
        newcomer, submitted = f"newcomer-{cycle}", time.monotonic()
        cluster.api.request("POST", ELASTIC_JOBS, elastic_job(newcomer, 4, 4, template))
        shrinks.append(
            watch.first("elastic", lambda _, pod: "deletionTimestamp" in pod) - submitted
        )
        _runs(cluster, newcomer, 4)
        _runs(cluster, "elastic", 4)
        watch.forget()
        cluster.api.request("DELETE", f"{ELASTIC_JOBS}/{newcomer}")
        freed = watch.first(newcomer, lambda kind, _: kind == "DELETED")
        grows.append(watch.first("elastic", lambda kind, _: kind == "ADDED") - freed)
    return shrinks, grows


def measure(binary: Path, options: Namespace) -> None:
    jobs = options.jobs
    with rig(f"--nodes={jobs // 2 + 1}x8") as cluster:
        daemon, before = cluster.start_daemon(binary), cluster.writes()
        template = {"spec": pod_spec()}
        cluster.create_all(
            ELASTIC_JOBS, (elastic_job(f"job-{n}", 4, 4, template) for n in range(jobs))
        )
        for number in range(jobs):
            _runs(cluster, f"job-{number}", 4)
        settled = cluster.writes_once_quiet()
        ours = settled - before
        for kind in _OTHERS:
            del ours[kind]
        # The scheduler writes one for each pod.
        ours["POST events"] -= 4 * jobs
        print(
            f"Until all run: {sum(ours.values()) / jobs:.2f} writes per job: {per_job(ours, jobs)}"
        )

        cpu = cpu_seconds(daemon)
        time.sleep(_QUIET_SECONDS)
        writes, cpu = dict(cluster.writes() - settled), cpu_seconds(daemon) - cpu
        print(f"{jobs} jobs at rest for {_QUIET_SECONDS} s: {cpu:.2f} CPU s, writes {writes or 0}")

        names = ("Job submitted until a shrink begins", "Capacity freed until the next trainer")
        for name, times in zip(names, map(sorted, _reactions(cluster))):
            p50, p99 = (times[math.ceil(share * len(times)) - 1] * 1000 for share in (0.5, 0.99))
            print(f"{name}: median {p50:.0f} ms, p99 {p99:.0f} ms, most {times[-1] * 1000:.0f} ms")
