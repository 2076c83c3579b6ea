"""torchrun, and the commands that borrow its parser."""

from __future__ import annotations

import functools
import os
import signal
from argparse import Namespace
from typing import Any

from . import group
from .calls import adjust_arguments

_USUAL_SHUTDOWN_SECONDS = 30


def join(args: Namespace, written: set[str]) -> dict[str, Any]:
    # Only a static rendezvous makes trainer N node rank N.
    host, port = group.endpoint()
    size: dict[str, Any] = {"nnodes": str(group.SIZE), "node_rank": group.RANK, "max_restarts": 0}
    meeting = {
        "standalone": False,
        "rdzv_backend": "static",
        "rdzv_endpoint": group.host_and_port(),
        # It prefixes the store's keys, so one that differs between pods would keep them apart.
        "rdzv_id": os.environ.get("PET_RDZV_ID", "bellows"),
        "master_addr": host,
        "master_port": port,
    }
    changes = {**size, **meeting, "rdzv_conf": with_join_timeout(args.rdzv_conf)}
    if "nproc_per_node" not in written and "PET_NPROC_PER_NODE" not in os.environ:
        changes["nproc_per_node"] = str(group.PROCESSES)

    # Bellows' own values for these variables agree with the group, so any other is the user's.
    settable = ("nnodes", "node_rank", "max_restarts", "standalone")
    written = written | {name for name in settable if f"PET_{name.upper()}" in os.environ}
    given = dict(vars(args))
    if given["nnodes"] == f"{group.SIZE}:{group.SIZE}":
        given["nnodes"] = group.SIZE
    ignored = [
        f"--{name}" if given[name] is True else f"--{name}={given[name]}"
        for name, value in {**size, **(meeting if group.SIZE > 1 else {})}.items()
        if name in written and str(given[name]) != str(value)
    ]
    group.report("torchrun", ignored)
    return changes


def join_tune(args: Namespace, written: set[str]) -> dict[str, Any]:
    # Given no flag, `tune run` runs the recipe in its own process, like a plain script.
    return join(args, written) if written else {}


def with_join_timeout(conf: str) -> str:
    """A static rendezvous reads `timeout` where the others read `join_timeout`."""
    pairs = (setting.partition("=") for setting in conf.split(",") if setting.strip())
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    asked = (int(settings.get(key, 0)) for key in ("timeout", "join_timeout"))
    settings["timeout"] = str(max(group.JOIN_SECONDS, *asked))
    return ",".join(f"{key}={value}" for key, value in settings.items())


def adapt(api: Any) -> None:
    _spare_data_loaders(api.SubprocessHandler)
    _extend_grace(api)


def _spare_data_loaders(handler: Any) -> None:
    """torchrun signals a worker's whole process group. A worker that loses its loaders cannot save.

    The loaders end with their worker, and the supervisor ends whatever else is left.
    """
    close = handler.close

    @functools.wraps(close)
    def close_worker(self: Any, death_sig: Any = None, *args: Any, **kwargs: Any) -> None:
        # A shell, as with --no-python, would not pass the signal on.
        is_python = "python" in os.path.basename(self.proc.args[0])
        if is_python and death_sig in (None, signal.SIGTERM):
            self.proc.send_signal(signal.SIGTERM)
        else:
            close(self, death_sig, *args, **kwargs)

    handler.close = close_worker


def _extend_grace(api: Any) -> None:
    """Gives workers the whole grace period.

    Older versions kill them 30 s after SIGTERM, and all do so 30 s after the first has failed.
    """

    def extend(given: dict[str, Any]) -> dict[str, Any]:
        is_usual = given.get("timeout", _USUAL_SHUTDOWN_SECONDS) == _USUAL_SHUTDOWN_SECONDS
        return {"timeout": group.GRACE_SECONDS} if is_usual else {}

    if group.GRACE_SECONDS > _USUAL_SHUTDOWN_SECONDS:
        adjust_arguments(api.PContext, "close", "torchrun", extend)
