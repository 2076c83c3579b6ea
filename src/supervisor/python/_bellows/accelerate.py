"""`accelerate launch`, and the library, which Hugging Face Trainer uses too."""

from __future__ import annotations

import functools
import os
from argparse import Namespace
from importlib import import_module
from typing import Any

from . import group, say_left_alone
from .torchrun import with_join_timeout

# Flags, and the `distributed_type` of config files, that choose a way of their own to launch.
_MODE_FLAGS = ("use_fsdp", "use_deepspeed", "use_megatron_lm")
_MODES = ("FSDP", "DEEPSPEED", "MEGATRON_LM")


def join(args: Namespace, written: set[str]) -> dict[str, Any]:
    config = _read_config(args)
    mode = getattr(config.get("distributed_type"), "value", None)
    if args.tpu or mode in ("XLA", "TPU"):
        return {}
    total = group.SIZE * _processes_per_pod(args, config)
    host, port = group.endpoint()
    size = {"num_machines": group.SIZE, "machine_rank": group.RANK, "num_processes": total}
    size["max_restarts"] = 0
    meeting = {
        "main_process_ip": host,
        "main_process_port": port,
        "rdzv_backend": "static",
        # The others start one launcher for the whole job, which reaches the rest through SSH.
        "deepspeed_multinode_launcher": "standard",
    }
    changes = {**size, **meeting, "rdzv_conf": with_join_timeout(args.rdzv_conf)}
    # A config file's sections replace any argument that is not listed here.
    changes["nondefault"] = {*getattr(args, "nondefault", ()), *changes}

    on_cpu = args.cpu or config.get("use_cpu") or mode == "MULTI_CPU"
    has_mode = any(getattr(args, flag, False) for flag in _MODE_FLAGS) or mode in _MODES
    if total == 1:
        changes["multi_gpu"] = False
    elif args.cpu or not has_mode:
        # Despite its name, this only means to start the processes through torchrun.
        changes.update(multi_gpu=True, cpu=False)
        if on_cpu:
            os.environ["ACCELERATE_USE_CPU"] = "true"

    ignored, in_config = [], []
    for name, value in {**size, **(meeting if group.SIZE > 1 else {})}.items():
        if name in written:
            if str(getattr(args, name)) != str(value):
                ignored.append(f"--{name}={getattr(args, name)}")
        elif config.get(name) is not None and str(config[name]) != str(value):
            in_config.append(f"{name}={config[name]}")
    if in_config:
        ignored.append(f"the config file's {', '.join(in_config)}")
    group.report(f"accelerate launch (world size {total})", ignored)
    return changes


def _read_config(args: Namespace) -> dict[str, Any]:
    configs = import_module("accelerate.commands.config.config_args")
    if args.config_file is None and (args.cpu or not os.path.isfile(configs.default_config_file)):
        return {}
    config = vars(configs.load_config_from_file(args.config_file))
    return {**(config.get("deepspeed_config") or {}), **config}


def _processes_per_pod(args: Namespace, config: dict[str, Any]) -> int:
    """`num_processes` is a total, for the number of machines that was written beside it."""
    if args.num_processes is not None:
        total, machines = args.num_processes, args.num_machines or config.get("num_machines")
    else:
        total, machines = config.get("num_processes"), config.get("num_machines")
    if total is None or int(total) < 1:
        return group.PROCESSES
    return max(1, int(total) // int(machines or 1))


def adapt(state: Any) -> None:
    """Without an accelerator, processes ignore each other unless they were told to use the CPU."""
    choose = getattr(state.PartialState, "_prepare_backend", None)
    if choose is None:
        # Versions this old join on the CPU by themselves.
        return

    @functools.wraps(choose)
    def prepare_backend(self: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
        choice = choose(self, cpu, *args, **kwargs)
        try:
            has_peers = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
            if has_peers and choice[1] == "NO":
                return choose(self, True, *args, **kwargs)
        except Exception as error:
            say_left_alone("accelerate", error)
        return choice

    state.PartialState._prepare_backend = prepare_backend
