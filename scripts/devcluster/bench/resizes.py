"""The pause that a resize causes on a real kubelet, and what the supervisor costs."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from ..api import Json
from ..console import ScriptError, say
from ..launch import start_daemon
from ..node import outside
from ..processes import output_of
from .rig import ELASTIC_JOBS, PODS, Rig, elastic_job, rig

_INIT_SECONDS = 20
_SPEED_SECONDS = 20
_FLAGS = ("--scale-cooldown=0s", "--max-load=1", "--progress-interval=0s")
_SCRIPT = "/examples/launchers/train_ddp.py --steps=100000000"
# Each pod starts torchrun at the size that it reads from its pipe, and stops it at the next line.
_BY_HAND = """exec 3<> $0/pipe$RANK
while read size <&3; do torchrun --nnodes=$size "$@" & read stop <&3
kill $!; wait $!; echo $RANK >> $0/stopped; done"""


class _Run:
    """One job, and the log that its script writes."""

    def __init__(self, bench: Rig, name: str, step_seconds: float) -> None:
        self.bench, self.name = bench, name
        self.folder = Path(bench.facts["shared"]) / name
        self.folder.mkdir()
        self.script = [*_SCRIPT.split(), f"--checkpoint-dir=/shared/{name}"]
        self.script.append(f"--step-seconds={step_seconds}")

    def submit(self, size: int, command: list[str], init_seconds: int, **settings: object) -> None:
        image, shared = self.bench.facts["image"], self.bench.facts["shared"]
        mounts = [{"name": "shared", "mountPath": "/shared"}]
        spec = {
            "initContainers": [
                {"name": "init", "image": image, "command": ["sleep", str(init_seconds)]}
            ],
            "containers": [
                {"name": "trainer", "image": image, "command": command, "volumeMounts": mounts}
            ],
            "volumes": [{"name": "shared", "hostPath": {"path": shared}}],
        }
        job = elastic_job(self.name, size, size, {"spec": spec})
        job["spec"].update(settings)
        self.bench.api.request("POST", ELASTIC_JOBS, job)

    def pods(self) -> list[Json]:
        selector = f"labelSelector=bellows.dev/job={self.name}"
        pods: list[Json] = self.bench.api.request("GET", f"{PODS}?{selector}")["items"]
        return pods

    def steps(self, size: int) -> int:
        log = self.folder / "train.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return sum(line.startswith("step") and line.endswith(f" {size}") for line in lines)

    def wait_for_steps(self, size: int) -> None:
        before = self.steps(size)
        self.bench.wait(f"steps with {size} trainers", lambda: self.steps(size) > before + 30)

    def pause(self, old: int, new: int, resize: Callable[[int, int], None]) -> float:
        """From the last step at the old size to the first at the new."""
        counts, last_step = (self.steps(old), self.steps(new)), time.monotonic()
        resize(old, new)
        while self.steps(new) == counts[1]:
            if self.steps(old) != counts[0]:
                counts, last_step = (self.steps(old), counts[1]), time.monotonic()
            if time.monotonic() > last_step + 300:
                raise ScriptError(f"{self.name} did not train with {new} trainers")
            time.sleep(0.02)
        return time.monotonic() - last_step

    def pauses(self, rounds: int, resize: Callable[[int, int], None]) -> str:
        pauses: dict[int, list[float]] = {3: [], 2: []}
        self.wait_for_steps(2)
        for old, new in [(2, 3), (3, 2)] * rounds:
            pauses[new].append(self.pause(old, new, resize))
            self.wait_for_steps(new)
        return f"growing {_spread(pauses[3])} s, shrinking {_spread(pauses[2])} s"

    def delete(self) -> None:
        (self.folder / "finish").touch()
        self.bench.api.request("DELETE", f"{ELASTIC_JOBS}/{self.name}")
        self.bench.wait("the pods to go", lambda: not self.pods())


def _spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f}-{max(values):.1f})"


def _by_bellows(bench: Rig, rounds: int, *, supervisor: bool) -> str:
    run = _Run(bench, "in-place" if supervisor else "replaced", 0.1)
    run.submit(2, ["torchrun", *run.script], _INIT_SECONDS, supervisor=supervisor)
    run.wait_for_steps(2)
    before = {pod["metadata"]["uid"] for pod in run.pods()}

    def resize(_: int, size: int) -> None:
        patch = {"spec": {"trainers": {"min": size, "max": size}}}
        bench.api.request("PATCH", f"{ELASTIC_JOBS}/{run.name}", patch)

    pauses = run.pauses(rounds, resize)
    kept = len(before & {pod["metadata"]["uid"] for pod in run.pods()})
    run.delete()
    return f"{pauses}; {kept} of 2 pods kept their UID"


def _by_hand(bench: Rig, rounds: int) -> str:
    run = _Run(bench, "by-hand", 0.1)
    stopped = run.folder / "stopped"
    for rank in range(3):
        os.mkfifo(run.folder / f"pipe{rank}")
    command = ["sh", "-c", _BY_HAND, f"/shared/{run.name}", *run.script]
    run.submit(3, command, 0, supervisor=False, runtime="Gang")

    def tell(ranks: int, line: object) -> None:
        for rank in range(ranks):
            (run.folder / f"pipe{rank}").write_text(f"{line}\n")

    def resize(old: int, new: int) -> None:
        stopped.write_text("")
        tell(old, "stop")
        bench.wait("torchrun to stop", lambda: len(stopped.read_text().split()) == old, 0.02)
        tell(new, new)

    tell(2, 2)
    pauses = run.pauses(rounds, resize)
    run.delete()
    return pauses


def _supervisor_use(run: _Run) -> tuple[int, float]:
    """Trainer 0's supervisor: its peak memory in KiB, and its CPU seconds."""
    find = "cd /proc/`ps -o pid,args | awk '$2 ~ /bellows-supervisor$/ {print $1}'`"
    inside = ["sh", "-c", f"{find} && cat status stat"]
    text = output_of(
        [run.bench.facts["kubectl"], "exec", f"{run.name}-trainer-0", "-ctrainer", "--", *inside]
    )
    fields = text.rsplit(")", 1)[1].split()
    ticks = int(fields[11]) + int(fields[12])
    return int(text.split("VmHWM:")[1].split()[0]), ticks / os.sysconf("SC_CLK_TCK")


def _cost(bench: Rig, rounds: int) -> None:
    speeds: dict[bool, list[float]] = {True: [], False: []}
    peaks, shares = [], []
    for number, supervisor in enumerate([True, False] * rounds):
        run = _Run(bench, f"speed{number}", 0)
        run.submit(2, ["torchrun", *run.script], 0, supervisor=supervisor)
        run.wait_for_steps(2)
        cpu = _supervisor_use(run)[1] if supervisor else 0
        steps, started = run.steps(2), time.monotonic()
        time.sleep(_SPEED_SECONDS)
        speeds[supervisor].append((run.steps(2) - steps) / (time.monotonic() - started))
        if supervisor:
            peak, used = _supervisor_use(run)
            peaks.append(peak / 1024)
            shares.append(100 * (used - cpu) / (time.monotonic() - started))
        run.delete()
    print(f"the supervisor: {_spread(peaks)} MiB, {_spread(shares)}% of a core")
    print(f"steps per second: {_spread(speeds[True])} with it, {_spread(speeds[False])} without")


def measure(binary: Path, arguments: argparse.Namespace) -> None:
    if obstacle := outside.obstacle():
        say(f"skipping resizes: {obstacle}")
        return
    with rig("--kubelet", f"--daemon-image={binary}") as bench:
        flags = [*_FLAGS, f"--transfer-image={bench.facts['daemon_image']}"]
        start_daemon(bench.supervisor, binary, Path(bench.facts["kubeconfig"]), flags)
        print(f"The pause between steps, with an init container of {_INIT_SECONDS} s", flush=True)
        print(f"by hand: {_by_hand(bench, arguments.rounds)}", flush=True)
        print(f"in place: {_by_bellows(bench, arguments.rounds, supervisor=True)}", flush=True)
        print(f"new pods: {_by_bellows(bench, arguments.rounds, supervisor=False)}", flush=True)
        _cost(bench, arguments.rounds)
