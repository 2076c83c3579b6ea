"""Pinned tools, fetched into one private folder.

A bundle counts as installed only once its stamp is written, and is built under a file lock, so
concurrent and interrupted runs are safe.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .console import ScriptError, say
from .paths import TOOLS
from .processes import Command, kill, spawn

CACHE = TOOLS / "cache"


@dataclass(frozen=True)
class Bundle:
    """Packages that are installed together in one folder."""

    name: str
    install: Callable[[Installation], None]
    packages: tuple[str, ...]

    @property
    def root(self) -> Path:
        return TOOLS / self.name

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    def fetch(self) -> None:
        if self.is_installed():
            return
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_installed():
                return
            say(f"fetching {self.name}: {', '.join(self.packages)}")
            started = time.monotonic()
            installation = Installation(self, lock.fileno(), CACHE / f"{self.name}.log")
            installation.log.write_text("")
            self._stamp.unlink(missing_ok=True)
            shutil.rmtree(self.root, ignore_errors=True)
            self.install(installation)
            self._stamp.write_text(self._identity)
            say(f"fetched {self.name} in {time.monotonic() - started:.0f} s")

    @property
    def _stamp(self) -> Path:
        return self.root / ".installed"

    @property
    def _identity(self) -> str:
        # Environments embed their own path, so a moved one has to be installed again.
        return "\n".join([str(self.root), *self.packages])

    def is_installed(self) -> bool:
        return self._stamp.exists() and self._stamp.read_text() == self._identity


@dataclass(frozen=True)
class Installation:
    """One attempt to install a bundle."""

    bundle: Bundle
    lock: int
    log: Path

    def run(self, command: Command, cwd: Path | None = None) -> None:
        env = {**os.environ, "XDG_CACHE_HOME": str(CACHE), "RATTLER_CACHE_DIR": str(CACHE)}
        # The child shares the lock, so that one left by a killed run cannot race the next run.
        process = spawn(command, self.log, cwd=cwd, env=env, pass_fds=[self.lock])
        try:
            status = process.wait()
        finally:
            kill(process)
        if status != 0:
            lines = self.log.read_text(errors="replace").strip().splitlines()
            why = lines[-1][:300] if lines else f"exit status {status}"
            raise ScriptError(f"cannot fetch {self.bundle.name}: {why} (more in {self.log})")


def _from_pypi(job: Installation) -> None:
    try:
        job.run([sys.executable, "-m", "venv", job.bundle.root])
    except ScriptError as error:
        raise ScriptError(f"{error}; is Python's venv module (python3-venv) installed?") from None
    pip: Command = [job.bundle.bin / "python", "-m", "pip", "--disable-pip-version-check"]
    job.run([*pip, "install", "--no-cache-dir", "--only-binary=:all:", *job.bundle.packages])


def _from_conda_forge(job: Installation) -> None:
    BOOTSTRAP.fetch()
    installer = Path(__file__).with_name("conda_install.py")
    python = BOOTSTRAP.bin / "python"
    job.run([python, "-I", installer, job.bundle.root, CACHE / "conda", *job.bundle.packages])


def _pytorch_from_conda_forge(job: Installation) -> None:
    _from_conda_forge(job)
    # Pods see this environment read-only, and would each compile these modules again.
    imports = "import torch.distributed.run, torch._dynamo"
    job.run([job.bundle.bin / "python", "-I", "-c", imports])


_WHEELS = ("--python-version=3.12", "--only-binary=:all:")


def _beside_pytorch(job: Installation, *batches: Command) -> None:
    """Installs into a folder for the PyTorch environment's Python, which has no pip."""
    BOOTSTRAP.fetch()
    PYTORCH.fetch()
    pip: Command = [BOOTSTRAP.bin / "python", "-m", "pip", "--disable-pip-version-check"]
    install: Command = [*pip, "install", "--no-cache-dir", "--no-compile"]
    for batch in batches:
        job.run([*install, "--target", job.bundle.root, *batch])
    # Pods see this folder read-only, and would each compile it again.
    job.run([PYTORCH.bin / "python", "-I", "-m", "compileall", "-qq", "-j0", job.bundle.root])


def _paddle_from_pypi(job: Installation) -> None:
    *wheels, source = job.bundle.packages
    _beside_pytorch(job, [*_WHEELS, *wheels], ["--no-deps", source])


def _transformers_from_pypi(job: Installation) -> None:
    # Their dependencies would bring a second PyTorch, built for CUDA.
    _beside_pytorch(job, [*_WHEELS, "--no-deps", *job.bundle.packages])


def _launchers_from_pypi(job: Installation) -> None:
    *wheels, source = job.bundle.packages
    # pip checks Requires-Python against its own interpreter, which may be older than PyTorch's.
    only_these = ("--no-deps", "--ignore-requires-python")
    _beside_pytorch(job, [*_WHEELS, *only_these, *wheels], [*only_these, source])


def _private_apt(job: Installation) -> tuple[Command, Path]:
    """An apt-get for the system's sources that leaves the system's state alone, and its own."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise ScriptError(f"cannot fetch {job.bundle.name}: it needs apt-get and dpkg-deb")
    state = job.bundle.root / ".apt"
    (state / "lists" / "partial").mkdir(parents=True)
    config = state / "apt.conf"
    config.write_text(
        f'Dir::State::lists "{state}/lists";\n'
        f'Dir::Cache "{state}";\n'
        'Acquire::Languages "none";\n'
        # The system's hooks would update the system's caches.
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    job.run(["apt-get", "-c", config, "update"])
    return ["apt-get", "-c", config], state


def _from_apt(job: Installation) -> None:
    apt, state = _private_apt(job)
    job.run([*apt, "download", *job.bundle.packages], cwd=state)
    for package in sorted(state.glob("*.deb")):
        job.run(["dpkg-deb", "--extract", package, job.bundle.root / package.name.split("_")[0]])
    shutil.rmtree(state)


def _chromium(job: Installation) -> None:
    """The machine's own, or else the distribution's with whatever libraries the machine lacks."""
    root, launcher = job.bundle.root, job.bundle.bin / "chromium"
    job.bundle.bin.mkdir(parents=True)
    if found := shutil.which("chromium") or shutil.which("google-chrome"):
        launcher.symlink_to(found)
        return
    apt, state = _private_apt(job)
    only_fetch = ("--download-only", "--no-install-recommends", "--yes", "-oDebug::NoLocking=1")
    job.run([*apt, "install", *only_fetch, "--reinstall", *job.bundle.packages])
    for package in sorted(state.glob("archives/*.deb")):
        job.run(["dpkg-deb", "--extract", package, root / "files"])
    shutil.rmtree(state)
    folders = sorted({str(library.parent) for library in root.glob("files/**/lib*.so*")})
    fonts = root / "fonts.conf"
    settings = f"<dir>{root}/files/usr/share/fonts</dir><cachedir>{root}/font-cache</cachedir>"
    fonts.write_text(f"<fontconfig>{settings}</fontconfig>")
    variables = [f"LD_LIBRARY_PATH={':'.join(folders)}", f"FONTCONFIG_FILE={fonts}"]
    command = shlex.join(["env", *variables, str(root / "files/usr/lib/chromium/chromium")])
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)


# The last release that runs on Python 3.9.
BOOTSTRAP = Bundle("bootstrap", _from_pypi, ("py-rattler==0.25.0",))
KUBERNETES = Bundle(
    "kubernetes",
    _from_conda_forge,
    ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "openssl=3"),
)
OLDEST_KUBERNETES = Bundle(
    "kubernetes-oldest",
    _from_conda_forge,
    ("kubernetes-server=1.25.3", "kubernetes-client=1.25.3", "etcd=3.4.16", "openssl=3"),
)
HELM = Bundle("helm", _from_conda_forge, ("kubernetes-helm=4.2.0",))
NODE = Bundle("node", _from_conda_forge, ("runc=1.4.1", "cni-plugins=1.3.0", "coredns=1.8.4"))
PYTORCH = Bundle(
    "pytorch", _pytorch_from_conda_forge, ("pytorch-cpu=2.13.0", "python=3.12", "numpy=2")
)
# The last package is the launcher's etcd client, which has no wheel.
PADDLE = Bundle(
    "paddle",
    _paddle_from_pypi,
    ("paddlepaddle==3.3.1", "grpcio==1.*", "six==1.*", "tenacity==8.*", "etcd3==0.12.0"),
)
TRANSFORMERS = Bundle(
    "transformers",
    _transformers_from_pypi,
    (
        *("transformers==5.27.1", "accelerate==1.16.0", "huggingface_hub==2.8.0"),
        *("tokenizers==0.23.3", "safetensors==0.8.0", "kernels==0.19.3", "regex==2026.12.23"),
        *("pyyaml==6.0.5", "packaging==26.4", "psutil==7.2.2", "tqdm==4.70.2", "httpx2==2.18.2"),
        *("httpcore2==2.18.2", "h11==0.16.0", "anyio==4.16.0", "idna==3.22", "truststore==0.10.5"),
    ),
)
# A pod mounts one such folder, so this repeats the one above. DeepSpeed, the last, has no wheel.
LAUNCHERS = Bundle(
    "launchers",
    _launchers_from_pypi,
    (
        *TRANSFORMERS.packages,
        *("lightning==2.6.6", "lightning-utilities==0.15.3", "torchmetrics==1.9.0"),
        *("jax==0.12.2", "jaxlib==0.12.2", "ml_dtypes==0.7.0", "opt_einsum==3.4.0"),
        *("pydantic==2.14.4", "pydantic_core==2.50.5", "annotated-types==0.8.0"),
        *("typing-inspection==0.4.5", "einops==0.8.2", "hjson==3.1.0", "msgpack==1.2.4"),
        *("py-cpuinfo==9.0.0", "deepspeed==0.20.3"),
    ),
)
_MPI4PY = ("mpi4py=4", "python=3.12")
OPEN_MPI_4 = Bundle("openmpi-4", _from_conda_forge, ("openmpi=4.1.6", *_MPI4PY))
OPEN_MPI_5 = Bundle("openmpi-5", _from_conda_forge, ("openmpi=5.0.11", *_MPI4PY))
MPICH = Bundle("mpich", _from_conda_forge, ("mpich=4", *_MPI4PY))
KUBEFLOW = Bundle("kubeflow", _from_pypi, ("kubeflow==0.5.0",))
# The SDK's commands need it, and the trainers' image has only BusyBox.
BASH = Bundle("bash", _from_apt, ("bash-static",))
# Not on conda-forge. Unpinned, because a distribution keeps only its latest build of each.
DEBIAN = Bundle("debian", _from_apt, ("containerd", "busybox-static", "libc6"))
# conda-forge's has no promtool. A pattern, because only newer distributions package that apart.
PROMETHEUS = Bundle("prometheus", _from_apt, ("^prom(etheus|tool)$",))
BROWSER = Bundle("browser", _chromium, ("chromium", "fonts-dejavu-core"))
SEAWEED = Bundle("seaweedfs", _from_conda_forge, ("seaweedfs=4.18",))
RCLONE = Bundle("rclone", _from_conda_forge, ("rclone=1.73.3",))
LINTERS = Bundle("linters", _from_conda_forge, ("ruff=0.16.9", "mypy=2.3.0", "shellcheck=0.11.0"))

GROUPS = {
    "control-plane": (KUBERNETES,),
    "oldest-control-plane": (OLDEST_KUBERNETES,),
    "helm": (HELM,),
    "browser": (BROWSER,),
    "prometheus": (PROMETHEUS,),
    "kubelet": (KUBERNETES, NODE, DEBIAN, PYTORCH),
    "paddle": (PADDLE,),
    "transformers": (TRANSFORMERS,),
    "launchers": (LAUNCHERS,),
    "kubeflow": (KUBEFLOW, BASH),
    "mpi": (OPEN_MPI_4, OPEN_MPI_5, MPICH),
    "object-store": (SEAWEED, RCLONE),
    "lint": (LINTERS,),
}


def chosen_kubernetes() -> Bundle:
    """The release that $BELLOWS_KUBERNETES asks for."""
    choice = os.environ.get("BELLOWS_KUBERNETES") or "newest"
    if choice not in ("newest", "oldest"):
        raise ScriptError(f"BELLOWS_KUBERNETES must be newest or oldest, not {choice!r}")
    return OLDEST_KUBERNETES if choice == "oldest" else KUBERNETES


def fetch(group: str) -> None:
    for bundle in GROUPS[group]:
        bundle.fetch()


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Fetch pinned tools into .tools, or into $BELLOWS_TOOLS."
    )
    parser.add_argument(
        "groups", nargs="+", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS)
    )
    for group in parser.parse_args().groups:
        fetch(group)
    return 0
