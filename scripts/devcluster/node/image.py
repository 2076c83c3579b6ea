"""The trainers' image: BusyBox and glibc, plus folders that every container gets mounted.

Mounting PyTorch instead of packing it saves importing 1.7 GB at each start.
"""

from __future__ import annotations

import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

from ..api import Json
from ..paths import EXAMPLES
from ..processes import output_of
from ..tools import DEBIAN, GROUPS, KUBERNETES, PYTORCH, Bundle

NAME = "bellows.local/pytorch:dev"
SANDBOX_NAME = "bellows.local/pause:dev"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Their own scripts name the interpreter by its path on the host. All but torchrun need a bundle
# on PYTHONPATH.
_LAUNCHERS = {
    "torchrun": "torch.distributed.run",
    "accelerate": "accelerate.commands.accelerate_cli",
    "deepspeed": "deepspeed.launcher.runner",
}
_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
    "usr/local/bin/etcd": '#!/bin/sh\nexec /opt/kubernetes/bin/etcd "$@"\n',
    **{
        f"usr/local/bin/{name}": f"#!/opt/conda/bin/python\nfrom {module} import main\n\nmain()\n"
        for name, module in _LAUNCHERS.items()
    },
}


def busybox() -> Path:
    return next((DEBIAN.root / "busybox-static").glob("**/bin/busybox"))


def mpi_images() -> dict[Bundle, str]:
    """An image for each MPI that has been fetched, with its `mpirun` and `python` on the PATH."""
    return {mpi: f"bellows.local/{mpi.name}:dev" for mpi in GROUPS["mpi"] if mpi.is_installed()}


def mounts() -> dict[str, Path]:
    usual = {"/opt/conda": PYTORCH.root, "/opt/kubernetes": KUBERNETES.root, "/examples": EXAMPLES}
    # An MPI finds its daemon and its plug-ins by the path at which it was installed.
    return {**usual, **{str(mpi.root): mpi.root for mpi in mpi_images()}}


def write_archive(path: Path) -> None:
    """Writes this image, those with an MPI and the sandbox's, which share their layer."""
    env = ["PATH=/usr/local/bin:/opt/conda/bin:/bin"]
    # A shell, because in a pod that shares its processes the sandbox has to reap orphans.
    commands = {NAME: ["sh"], SANDBOX_NAME: ["sh", "-c", "while :; do sleep 86400; done"]}
    settings = {name: {"Cmd": command, "Env": env} for name, command in commands.items()}
    for mpi, name in mpi_images().items():
        settings[name] = {"Cmd": ["sh"], "Env": [f"PATH={mpi.bin}:/bin"]}
    save(path, _layer(), settings)


def save(path: Path, layer: bytes, settings: dict[str, Json]) -> None:
    """Writes an image of this one layer for each name, in the format of `docker save`."""
    manifest = []
    with tarfile.open(path, "w") as archive:
        _add(archive, "layer.tar", content=layer)
        for index, name in enumerate(settings):
            config = {
                "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
                "os": "linux",
                "config": settings[name],
                "rootfs": {
                    "type": "layers",
                    "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"],
                },
            }
            config_name = f"config-{index}.json"
            _add(archive, config_name, content=json.dumps(config).encode())
            manifest.append({"Config": config_name, "RepoTags": [name], "Layers": ["layer.tar"]})
        _add(archive, "manifest.json", content=json.dumps(manifest).encode())


def _layer() -> bytes:
    buffer = io.BytesIO()
    libc = DEBIAN.root / "libc6"
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for path in sorted(libc.iterdir()):
            layer.add(path, path.name, filter=lambda i: None if "/gconv" in i.name else i)
        # Newer distributions ship everything under /usr and rely on these links.
        for folder in ("lib", "lib64"):
            if not (libc / folder).exists():
                _add(layer, folder, link=f"usr/{folder}")
        for folder in ("bin", "root", "usr/bin", "usr/local", "usr/local/bin"):
            _add(layer, folder)
        _add(layer, "tmp", mode=0o1777)
        _add(layer, "bin/busybox", content=busybox().read_bytes())
        for applet in output_of([busybox(), "--list"]).split():
            if applet != "busybox":
                _add(layer, f"bin/{applet}", link="busybox")
        _add(layer, "usr/bin/env", link="/bin/busybox")
        for name, text in _FILES.items():
            _add(layer, name, content=text.encode())
    return buffer.getvalue()


def _add(
    archive: tarfile.TarFile,
    name: str,
    *,
    content: bytes | None = None,
    link: str = "",
    mode: int = 0o755,
) -> None:
    """Adds a file, a symbolic link or, given neither, a folder."""
    info = tarfile.TarInfo(name)
    info.mode, info.linkname, info.size = mode, link, len(content or b"")
    if content is None:
        info.type = tarfile.SYMTYPE if link else tarfile.DIRTYPE
    archive.addfile(info, io.BytesIO(content or b""))
