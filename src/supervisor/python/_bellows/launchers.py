"""Recognises a launcher by its argument parser, and corrects what that has parsed.

So the launcher may be started in any way, and its grammar stays its own. Most programs import
argparse, so this file imports nothing new.
"""

from __future__ import annotations

import os
import sys

from . import say_left_alone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from typing import Any

# A file's name, its function, and some destinations that only this launcher's parser has.
_PARSERS = (
    ("torchrun", "join", {"rdzv_backend", "nproc_per_node", "standalone", "training_script"}),
    ("torchrun", "join_tune", {"rdzv_backend", "nproc_per_node", "standalone", "recipe_args"}),
    ("accelerate", "join", {"num_machines", "machine_rank", "multi_gpu", "training_script"}),
    ("deepspeed", "join", {"hostfile", "num_nodes", "no_local_rank", "user_script"}),
    ("deepspeed", "extend_grace", {"world_info", "no_local_rank", "training_script"}),
)


def adapt(argparse: Any) -> None:
    parse = argparse.ArgumentParser.parse_known_args

    def parse_known_args(self: Any, args: Any = None, namespace: Any = None) -> Any:
        options = {action.dest for action in self._actions}
        launcher = next((entry for entry in _PARSERS if entry[2] <= options), None)
        if launcher is None:
            return parse(self, args, namespace)
        args = sys.argv[1:] if args is None else list(args)
        parsed, rest = parse(self, args, namespace)
        try:
            # A default is not applied over a value, so a second pass shows what was written.
            blank, _ = parse(self, args, argparse.Namespace(**dict.fromkeys(options)))
            flags = {action.dest for action in self._actions if action.option_strings}
            written = {name for name in flags if getattr(blank, name) is not None}
            _correct(launcher[0], launcher[1], parsed, written)
        except Exception as error:
            say_left_alone(launcher[0], error)
        return parsed, rest

    argparse.ArgumentParser.parse_known_args = parse_known_args


def _correct(file: str, function: str, parsed: Namespace, written: set[str]) -> None:
    from . import group

    if group.is_worker():
        # A launcher that a training process starts is that process's own business.
        os.environ.pop("BELLOWS_GROUP", None)
        return
    module = __import__(f"{__package__}.{file}", fromlist=[function])
    changes = getattr(module, function)(parsed, written)
    if changes:
        vars(parsed).update(changes)
        group.hand_to_launcher()
