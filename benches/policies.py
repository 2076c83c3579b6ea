#!/usr/bin/env python3
"""Prints the tables of docs/simulator.md.

Usage: benches/policies.py BELLOWS DATA, where DATA has the folders pollux, itp and elasticflow,
and the file gpu-speeds.csv.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
FAMILIES = ("workloads", "workloads-2.0", "workloads-realistic")
POLICIES = ("fixed", "tiresias", "optimus", "paddle", "fair", "speed")
VARIANTS = ("speed --hide-totals", "speed --pause-long-jobs")
EXPENSIVE = (
    "--realistic",
    "--realistic --checkpoint-interval 0s",
    "--restart-cost 120s --hide-totals --max-load 0.97",
)
EXPERIMENT = "--nodes 133x0 --node-cpus 18 --round 5s --until 720s --max-load 0.9"
MIXED_NODES = "6x4:t4,3x8:rtx,2x8:a100"
TYPE_CHOICES = (
    "speed --type-blind",
    "speed --type-baseline fastest-free",
    "speed",
    "speed --type-baseline oracle",
    "fair --type-blind",
    "fair",
)


def simulate(bellows: str, trace: Path, flags: str, curves: Path | None = None) -> Any:
    command = [bellows, "simulate", "-o", "json", "--trace", str(trace), *flags.split()]
    command += ["--curves", str(curves)] if curves else []
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def times(reports: list[Any]) -> str:
    keys = ("avg_jct_s", "p99_jct_s", "makespan_s")
    return " / ".join(f"{mean(report[key] for report in reports):,.0f}" for key in keys)


def published_traces(bellows: str, data: Path, policy: str) -> None:
    def pollux(trace: Path) -> Any:
        return simulate(bellows, trace, f"--policy {policy}", data / "pollux")

    cells = []
    with ThreadPoolExecutor(2) as pool:
        for family in FAMILIES:
            traces = [data / "pollux" / family / f"workload-{n}.csv" for n in range(1, 5)]
            cells.append(times(list(pool.map(pollux, traces))))
    flags = f"--policy {policy} --nodes 64x8"
    itp = simulate(bellows, data / "itp" / "cluster03.csv", flags, data / "elasticflow")
    row(f"`{policy}`", *cells, f"{itp['avg_jct_s']:,.0f}")


def expensive_restarts(bellows: str, data: Path, policy: str) -> None:
    def cell(setting: str) -> str:
        def one(number: int) -> Any:
            trace = data / "pollux" / "workloads" / f"workload-{number}.csv"
            return simulate(bellows, trace, f"--policy {policy} {setting}", data / "pollux")

        with ThreadPoolExecutor(2) as pool:
            reports = list(pool.map(one, range(1, 5)))
        return f"{times(reports)}, {mean(report['goodput'] for report in reports):.0%}"

    row(f"`{policy}`", *map(cell, EXPENSIVE))


def gpu_types(bellows: str, data: Path, policy: str) -> None:
    def mean_time(nodes: str, speeds: Path) -> str:
        def one(number: int) -> Any:
            trace = data / "pollux" / "workloads" / f"workload-{number}.csv"
            flags = f"--policy {policy} --nodes {nodes} --gpu-speeds {speeds}"
            return simulate(bellows, trace, flags, data / "pollux")

        with ThreadPoolExecutor(2) as pool:
            return times(list(pool.map(one, range(1, 5))))

    # Under names that say nothing, all that the policy knows of a type is what it has measured.
    speeds, nodes = (data / "gpu-speeds.csv").read_text(), MIXED_NODES
    for name, other in (("t4", "x"), ("rtx", "y"), ("a100", "z")):
        speeds = speeds.replace(f",{name},", f",{other},")
        nodes = nodes.replace(f":{name}", f":{other}")
    with tempfile.TemporaryDirectory() as folder:
        renamed = Path(folder) / "speeds.csv"
        renamed.write_text(speeds)
        cells = [mean_time(MIXED_NODES, data / "gpu-speeds.csv"), mean_time(nodes, renamed)]
    row(f"`{policy}`", *cells)


def experiments(bellows: str, policy: str) -> None:
    flags = f"{EXPERIMENT} --policy {policy}"
    traces = [EXAMPLES / f"trace-{name}.csv" for name in ("burst", "service")]
    reports = [simulate(bellows, trace, flags) for trace in traces]
    row(f"`{policy}`", *(f"{r['avg_wait_s']:.1f} s, {r['utilization']:.1%}" for r in reports))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    bellows, data = sys.argv[1], Path(sys.argv[2])
    row("Policy", *(f"`{family}`" for family in FAMILIES), "ITP 03")
    for policy in POLICIES + VARIANTS:
        published_traces(bellows, data, policy)
    print()
    row("Policy", *(f"`{setting}`" for setting in EXPENSIVE))
    for policy in (*POLICIES, "speed --pause-long-jobs"):
        # Each of these has a setting under which it never finishes some of the workloads.
        if policy not in ("optimus", "paddle"):
            expensive_restarts(bellows, data, policy)
    print()
    row("Policy", "With the types' names", "With other names")
    for policy in TYPE_CHOICES:
        gpu_types(bellows, data, policy)
    print()
    row("Policy", "Burst", "Service")
    for policy in ("fixed", "paddle", "fair", "fair --regrow-delay 0s"):
        experiments(bellows, policy)
    experiments(bellows, "fair --regrow-delay 0s --scale-cooldown 0s")


if __name__ == "__main__":
    main()
