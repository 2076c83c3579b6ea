"""Makes the demo's cluster ready for somebody's own jobs, as the tutorial has them."""

from __future__ import annotations

import shlex
from pathlib import Path

from ..api import Api, Json

CLAIM = "scratch"


def add_claim(api: Api, shared: Path) -> None:
    folder = shared / CLAIM
    folder.mkdir()
    folder.chmod(0o777)
    size = {"storage": "10Gi"}
    both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {**both, "capacity": size, "hostPath": {"path": str(folder)}}
    claim = {**both, "resources": {"requests": size}}
    for path, spec in [
        ("/api/v1/persistentvolumes", volume),
        ("/api/v1/namespaces/default/persistentvolumeclaims", claim),
    ]:
        api.request("POST", path, {"metadata": {"name": CLAIM}, "spec": spec})


def write_variables(facts: Json, binary: Path) -> Path:
    """A file for a shell to source, which puts `bellows` and `kubectl` on its PATH."""
    programs = Path(facts["dir"]) / "programs"
    programs.mkdir()
    (programs / "bellows").symlink_to(binary)
    (programs / "kubectl").symlink_to(facts["kubectl"])
    file = Path(facts["dir"]) / "env"
    file.write_text(
        f"export KUBECONFIG={shlex.quote(facts['kubeconfig'])}\n"
        f"export IMAGE={shlex.quote(facts.get('image') or 'example.com/train:1')}\n"
        f'export PATH={shlex.quote(str(programs))}:"$PATH"\n'
    )
    return file
