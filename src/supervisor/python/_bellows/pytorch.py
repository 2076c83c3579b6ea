"""`init_process_group`, which every PyTorch framework calls in the end."""

from __future__ import annotations

import os
from typing import Any

from . import group, siblings
from .calls import adjust_arguments


def adapt(c10d: Any) -> None:
    adjust_arguments(c10d, "init_process_group", "init_process_group", _join)


def _join(given: dict[str, Any]) -> dict[str, Any]:
    rank, world = _number(given, "rank"), _number(given, "world_size")
    if rank < 0 or world < 1:
        return {}
    per_pod, remainder = divmod(world, group.SIZE)
    spans_the_pods = not remainder and rank // per_pod == group.RANK

    if group.is_top_process() and group.COUNTS_PROCESSES:
        is_ours = spans_the_pods and per_pod == group.PROCESSES and rank % per_pod == 0
        if is_ours and group.PROCESSES > 1:
            group.mark_as_launched()
            siblings.start(rank)
    else:
        is_ours = spans_the_pods and group.is_worker() and not group.is_multiprocessing_child()

    if is_ours:
        return _meet_the_group(given, rank, world)
    is_local = world == 1 or (world == group.PROCESSES and group.is_multiprocessing_child())
    if is_local and not group.is_worker() and os.environ.get("MASTER_ADDR") == group.ADDRESS:
        # A group within this pod must not use trainer 0's store, and so pass for its peer.
        os.environ["MASTER_ADDR"] = group.LOOPBACK
    return {}


def _number(given: dict[str, Any], name: str) -> int:
    number = given.get(name)
    return int(os.environ.get(name.upper(), -1) if number in (None, -1) else str(number))


def _meet_the_group(given: dict[str, Any], rank: int, world: int) -> dict[str, Any]:
    """Tutorials name localhost, which no other pod can reach."""
    method = given.get("init_method") or "env://"
    if given.get("store") is not None:
        return {}
    changes: dict[str, Any] = {}
    ignored = []
    if method.startswith("tcp://"):
        address, mark, query = method.partition("?")
        ours = f"tcp://{group.host_and_port()}"
        changes = {"init_method": ours + mark + query, "rank": rank, "world_size": world}
        ignored = [f"init_method={address}"] if address != ours else []
    elif method.startswith("env://"):
        for name, value in zip(("MASTER_ADDR", "MASTER_PORT"), map(str, group.endpoint())):
            if os.environ.get(name, value) != value:
                ignored.append(f"{name}={os.environ[name]}")
            os.environ[name] = value
    if group.SIZE > 1:
        group.report("init_process_group", ignored)
    return changes
