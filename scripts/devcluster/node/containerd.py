"""The container runtime, with its pod network and its images."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..processes import Supervisor, output_of
from ..tools import DEBIAN, NODE
from . import daemon_image, image
from .isolation import BRIDGE, NODE_ADDRESS, POD_NETWORK

SOCKET = Path("/run/containerd/containerd.sock")

_BIN = DEBIAN.root / "containerd" / "usr" / "bin"
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": BRIDGE,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": POD_NETWORK, "gateway": NODE_ADDRESS}]],
                "routes": [{"dst": "0.0.0.0/0", "gw": NODE_ADDRESS}],
            },
        }
    ],
}


def start(supervisor: Supervisor) -> None:
    folder = supervisor.directory / "containerd"
    (folder / "cni").mkdir(parents=True)
    (folder / "cni" / "pods.conflist").write_text(json.dumps(_NETWORK))
    (folder / "config.toml").write_text(_config(folder))
    (folder / "base-spec.json").write_text(_base_spec())

    service = supervisor.start(
        "containerd",
        [_BIN / "containerd", "--config", folder / "config.toml"],
        env={"PATH": f"{_BIN}:{NODE.bin}:{os.defpath}"},
    )
    archive = folder / "images.tar"
    image.write_archive(archive)
    supervisor.wait_for(service, "containerd", lambda: service.has_logged("successfully booted"))
    for path in filter(Path.exists, (archive, supervisor.directory / daemon_image.ARCHIVE)):
        output_of([_BIN / "ctr", "-a", SOCKET, "-n", "k8s.io", "images", "import", path])
        path.unlink()


def _config(folder: Path) -> str:
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    return f"""\
version = 2
# This one would create /opt/containerd on the host.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[{cri}]
sandbox_image = "{image.SANDBOX_NAME}"
# These need privileges or kernel features that root in a VM or container may lack.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true

[{cri}.cni]
bin_dir = "{NODE.root / "lib/cni"}"
conf_dir = "{folder / "cni"}"

[{cri}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{folder / "base-spec.json"}"
"""


def _base_spec() -> str:
    """What every container starts from: the default, plus the image's mounted folders."""
    spec = json.loads(output_of([_BIN / "ctr", "-a", SOCKET, "oci", "spec"]))
    del spec["process"]["rlimits"]
    # Otherwise every container would share this one cgroup.
    del spec["linux"]["cgroupsPath"]
    spec["mounts"] += [
        {"destination": target, "type": "bind", "source": str(source), "options": ["rbind", "ro"]}
        for target, source in image.mounts().items()
    ]
    return json.dumps(spec)
