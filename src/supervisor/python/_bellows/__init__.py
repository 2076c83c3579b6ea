"""Makes the usual ways to start training join the group that Bellows chose.

Every Python process in a trainer loads this file, so it imports nothing new. The other files are
loaded only when their library is. A library that is not as expected is left alone.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Once the module on the left is imported, it is given to `adapt` in the file on the right.
_ADAPTERS = {
    "argparse": "launchers",
    "torch.distributed.elastic.multiprocessing.api": "torchrun",
    "torch.distributed.distributed_c10d": "pytorch",
    "accelerate.state": "accelerate",
    "lightning.pytorch.trainer.connectors.accelerator_connector": "lightning",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "lightning",
    "lightning.fabric.connector": "lightning",
    "lightning_fabric.connector": "lightning",
    "jax.distributed": "jax",
}

# How this process was started, before its script could change that.
START_ENVIRONMENT = dict(os.environ)
try:
    START_FOLDER: str | None = os.getcwd()
except OSError:
    START_FOLDER = None


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    # A .pth file may have imported some already.
    for name in _ADAPTERS.keys() & sys.modules.keys():
        _adapt(name, sys.modules[name])


def say(message: str) -> None:
    # In a line of ours, " | " would announce a supervisor's report.
    line = " ".join(message.split()).replace(" | ", " / ")
    try:
        os.write(2, f"[bellows] {line}\n".encode(errors="replace"))
    except OSError:
        return


def say_left_alone(subject: str, error: Exception) -> None:
    say(f"Could not make {subject} join the group, so it runs as written: {error!r}")


def _adapt(name: str, module: ModuleType) -> None:
    try:
        __import__(f"{__name__}.{_ADAPTERS[name]}", fromlist=["adapt"]).adapt(module)
    except Exception as error:
        say_left_alone(name, error)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another hook of this kind would ask us in turn.
        if name not in _ADAPTERS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in list(sys.meta_path):
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _adapt(self._spec.name, module)
