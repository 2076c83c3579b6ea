"""The group that the supervisor describes in BELLOWS_GROUP, and this process's part in it."""

from __future__ import annotations

import functools
import json
import os
import socket
import sys

from . import START_ENVIRONMENT, say

# A peer may still be pulling its image.
JOIN_SECONDS = 900
LOOPBACK = "127.0.0.1"
# Set, to where the group meets, by whatever starts this pod's training processes.
LAUNCHED = "BELLOWS_LAUNCHED"

_described = json.loads(START_ENVIRONMENT["BELLOWS_GROUP"])
# Both count pods.
RANK = int(_described["rank"])
SIZE = int(_described["size"])
PROCESSES = int(_described["processes"])
ADDRESS = str(_described["address"])
PORT = int(_described["port"])
GRACE_SECONDS = int(_described.get("graceSeconds", 30))
COUNTS_PROCESSES = bool(_described.get("countsProcesses"))
_EXPORTED = frozenset(_described.get("exported", ()))

_reported: set[str] = set()


@functools.lru_cache(maxsize=None)
def endpoint() -> tuple[str, int]:
    """Where the group meets. A lone pod uses a free port, so that it can run several launchers."""
    if LAUNCHED in os.environ:
        host, _, port = os.environ[LAUNCHED].rpartition(":")
        return host, int(port)
    if SIZE > 1:
        return ADDRESS, PORT
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return LOOPBACK, probe.getsockname()[1]


def host_and_port(offset: int = 0) -> str:
    host, port = endpoint()
    return f"[{host}]:{port + offset}" if ":" in host else f"{host}:{port + offset}"


def mark_as_launched() -> None:
    os.environ[LAUNCHED] = "{}:{}".format(*endpoint())


def hand_to_launcher() -> None:
    """Takes back the variables that made this process a worker, since it is to start them."""
    mark_as_launched()
    for name in _EXPORTED & {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}:
        os.environ.pop(name, None)
    os.environ.pop("LOCAL_RANK", None)


def is_worker() -> bool:
    """Whether this is one of the pod's training processes, which have all been started."""
    return LAUNCHED in os.environ and "LOCAL_RANK" in os.environ


def is_multiprocessing_child() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and type(process.current_process()).__name__ != "_MainProcess"


def is_top_process() -> bool:
    """Whether nothing has started training processes in this pod, so that this is the first."""
    launchers = (LAUNCHED, "TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
    return not any(name in os.environ for name in launchers) and not is_multiprocessing_child()


def report(subject: str, ignored: list[str]) -> None:
    """Says what the user wrote in vain, once for each pod."""
    if not ignored or subject in _reported or os.environ.get("LOCAL_RANK", "0") != "0":
        return
    _reported.add(subject)
    place = f"node {RANK} of {SIZE}, meeting at {host_and_port()}" if SIZE > 1 else "the only node"
    say(f"Overrode {', '.join(ignored)} for {subject}: this trainer is {place}")
