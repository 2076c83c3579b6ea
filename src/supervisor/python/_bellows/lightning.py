"""Lightning's Trainer and Fabric, which work out the world's size from their own arguments."""

from __future__ import annotations

import functools
import os
from typing import Any

from . import group, say_left_alone
from .calls import adjust_arguments

# What the script passed as `num_nodes`, each time.
_asked: list[int] = []


def adapt(module: Any) -> None:
    is_fabric = "fabric" in module.__name__
    names = ("_Connector",) if is_fabric else ("_AcceleratorConnector", "AcceleratorConnector")
    connector = getattr(module, names[0], None) or getattr(module, names[-1])
    adjust_arguments(connector, "__init__", "Lightning", functools.partial(_join, is_fabric))
    connect = connector.__init__

    @functools.wraps(connect)
    def connect_and_check(self: Any, *args: Any, **kwargs: Any) -> None:
        connect(self, *args, **kwargs)
        try:
            # A count of the script's own is for Lightning to start. It does if LOCAL_RANK is unset.
            if group.is_top_process() and len(self._parallel_devices) != group.PROCESSES:
                group.hand_to_launcher()
        except Exception as error:
            say_left_alone("Lightning", error)

    connector.__init__ = connect_and_check


def _join(is_fabric: bool, given: dict[str, Any]) -> dict[str, Any]:
    nodes = int(given.get("num_nodes", 1))
    _asked.append(nodes)
    if not is_fabric and nodes == 1 and _asked[0] != 1:
        # Lightning advises a second Trainer, on one device, for testing.
        return {}
    changes = {"num_nodes": group.SIZE}
    # On the CPU, "auto" would mean one.
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if given.get("devices", "auto") == "auto" and (
        processes > 1 or "TORCHELASTIC_RUN_ID" in os.environ
    ):
        changes["devices"] = processes
    if is_fabric:
        # This beats the argument, and `fabric run` sets it.
        os.environ["LT_NUM_NODES"] = str(group.SIZE)
    # Fabric's default cannot be told from a 1 that was written.
    if nodes != group.SIZE and not (is_fabric and nodes == 1):
        group.report("Lightning", [f"num_nodes={nodes}"])
    return changes
