"""`jax.distributed.initialize`. As is JAX's custom, one process drives all of a pod's devices."""

from __future__ import annotations

import os
from typing import Any

from . import group
from .calls import adjust_arguments


def adapt(distributed: Any) -> None:
    adjust_arguments(distributed, "initialize", "JAX", _join)


def _join(given: dict[str, Any]) -> dict[str, Any]:
    has_count = given.get("num_processes") is not None
    # A TPU slice numbers its own hosts, and a script that shares out devices its own processes.
    if "TPU_WORKER_HOSTNAMES" in os.environ or (has_count and given.get("local_device_ids")):
        return {}
    changes: dict[str, Any]
    if group.is_top_process():
        changes = {
            "coordinator_address": group.host_and_port(),
            "num_processes": group.SIZE,
            "process_id": group.RANK,
        }
    elif group.is_worker() and not has_count:
        changes = {
            # The launcher listens on the group's port.
            "coordinator_address": group.host_and_port(offset=1),
            "num_processes": int(os.environ["WORLD_SIZE"]),
            "process_id": int(os.environ["RANK"]),
        }
        if given.get("local_device_ids") is None and os.environ.get("LOCAL_WORLD_SIZE") != "1":
            changes["local_device_ids"] = [int(os.environ["LOCAL_RANK"])]
    else:
        return {}
    ignored = [
        f"{name}={given[name]}"
        for name, value in changes.items()
        if given.get(name) not in (None, value) and (group.SIZE > 1 or isinstance(value, int))
    ]
    group.report("jax.distributed.initialize", ignored)
    return {"initialization_timeout": group.JOIN_SECONDS, **given, **changes}
