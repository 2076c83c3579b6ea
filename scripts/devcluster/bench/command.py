"""Measures Bellows on private clusters, beside Kubernetes' Job controller and a bare client."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..launch import daemon_binary
from . import bad_nodes, burst, bystanders, edge, resizes, settled, stream, transfers

_SCENARIOS = {
    "burst": burst.compare,
    "scale": burst.scale,
    "pods": bystanders.measure,
    "settled": settled.measure,
    "stream": stream.measure,
    "resizes": resizes.measure,
    "bad-nodes": bad_nodes.compare,
    "transfers": transfers.measure,
    "edge": edge.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?", choices=_SCENARIOS, help="(default: all in turn)")
    parser.add_argument("--jobs", type=int, default=1000, help="(default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="(default: %(default)s)")
    parser.add_argument(
        "--distinct", action="store_true", help="let jobs differ in more than their command"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="of `bad-nodes` and `stream` (default: %(default)s)"
    )
    parser.add_argument(
        "--binary", type=Path, help="the build to measure (default: an optimised one of this tree)"
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="BINARY",
        help="another build, for `burst`, `stream` and `bad-nodes` to run in turn "
        "(default: the latest release for `bad-nodes`, and otherwise none)",
    )
    arguments = parser.parse_args()
    binary = arguments.binary.absolute() if arguments.binary else daemon_binary("--release")
    for scenario in [arguments.scenario] if arguments.scenario else _SCENARIOS:
        _SCENARIOS[scenario](binary, arguments)
    return 0
