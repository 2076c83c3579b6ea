"""The `deepspeed` command, made to start once in each pod instead of reaching them through SSH."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from importlib import import_module
from typing import Any

from . import group, say
from .calls import adjust_arguments


def join(args: Namespace, written: set[str]) -> dict[str, Any]:
    host, port = group.endpoint()
    if not hasattr(args, "no_ssh"):
        if group.SIZE == 1:
            return {"master_port": port}
        say(
            "This deepspeed command is too old to join the group, so each trainer runs alone. "
            "Install DeepSpeed 0.14.5 or later, or start the script with torchrun"
        )
        # Its workers must not be sent to the group's address.
        os.environ.pop("BELLOWS_GROUP", None)
        return {}

    slots = _slots(args)
    # The names only label the nodes, and need not resolve.
    names = [f"trainer-{index}" for index in range(group.SIZE)]
    size = {"num_nodes": group.SIZE, "node_rank": group.RANK}
    meeting = {"master_addr": host, "master_port": port, "launcher": "pdsh"}
    changes = {
        **size,
        **meeting,
        "hostfile": _unnamed_file("".join(f"{name} slots={max(slots) + 1}\n" for name in names)),
        "include": "@".join(f"{name}:{','.join(map(str, slots))}" for name in names),
        "no_ssh": True,
        # These may not be given beside --include.
        "exclude": "",
        "num_nodes": -1,
        "num_gpus": -1,
    }

    ignored = [
        f"--{name}={getattr(args, name)}"
        for name, value in {**size, **(meeting if group.SIZE > 1 else {})}.items()
        if name in written and getattr(args, name) != value
    ]
    if "hostfile" in written or os.path.isfile(args.hostfile):
        ignored.append(f"--hostfile={args.hostfile}")
    for name in ("include", "exclude"):
        if getattr(args, name) and (group.SIZE > 1 or "@" in getattr(args, name)):
            ignored.append(f"the hosts in --{name}={getattr(args, name)}")
    # An older accelerate runs this command with flags of its own, and has said its line already.
    if group.LAUNCHED not in os.environ:
        group.report("deepspeed", ignored)
    return changes


def _slots(args: Namespace) -> list[int]:
    """The devices to use in each pod. What the user chose for their first host holds for all."""

    def numbers(text: str) -> list[int]:
        return [int(word) for word in text.split(",") if word.strip().isdigit()]

    def of_first_host(hosts: str) -> list[int]:
        return numbers(hosts.split("@")[0].partition(":")[2])

    if args.num_gpus > 0:
        return list(range(args.num_gpus))
    remaining = [slot for slot in range(group.PROCESSES) if slot not in of_first_host(args.exclude)]
    # DeepSpeed heeds this variable only when it has no host file.
    visible = [] if args.exclude else numbers(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    return of_first_host(args.include) or visible or remaining


def _unnamed_file(text: str) -> str:
    """A path that lasts as long as this process. The root file system may be read-only."""
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile("w", dir=folder) as file:
        file.write(text)
        return f"/proc/self/fd/{os.dup(file.fileno())}"


def extend_grace(_args: Namespace, _written: set[str]) -> dict[str, Any]:
    """The process that starts a node's workers kills them 30 s after it has told them to stop."""

    def extend(given: dict[str, Any]) -> dict[str, Any]:
        timeout = given.get("timeout")
        return {"timeout": max(timeout, group.GRACE_SECONDS)} if timeout else {}

    adjust_arguments(import_module("psutil"), "wait_procs", "deepspeed", extend)
    return {}
