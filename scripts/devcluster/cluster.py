"""Runs a private Kubernetes cluster. Prints one line of JSON when it is ready, and removes
everything when it is stopped."""

from __future__ import annotations

import argparse
import json
import re
import shlex
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from . import control_plane, object_store, tools
from .api import LOOPBACK, Api, Json
from .console import ScriptError, say
from .control_plane import ControlPlane
from .hollow import kubelet, nodes
from .lifeline import run_guarded
from .node import cgroups, daemon_image, image, isolation, outside
from .processes import Supervisor, python_module

_DEFAULT_GPUS = 4
_RESTART = (signal.SIGUSR1,)


def _shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)x([0-9]+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected NODESxGPUS, such as 4x8, not {text!r}")
    return int(match[1]), int(match[2])


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--nodes",
        type=_shape,
        default=(0, 0),
        metavar="NxG",
        help="create N hollow nodes with G GPUs each (default: none)",
    )
    mode.add_argument(
        "--kubelet", action="store_true", help="run one real node (needs root on Linux)"
    )
    mode.add_argument(
        "--can-run-kubelet",
        action="store_true",
        help="exit 0 if --kubelet can work here; otherwise print why not and exit 1",
    )
    parser.add_argument(
        "--gpus",
        type=int,
        metavar="N",
        help=f"made-up GPUs on the real node (default: {_DEFAULT_GPUS})",
    )
    parser.add_argument(
        "--daemon-image",
        type=Path,
        metavar="BINARY",
        help=f"give the real node the image {daemon_image.NAME}, holding this build of Bellows",
    )
    parser.add_argument(
        "--no-garbage-collector",
        dest="garbage_collector",
        action="store_false",
        help="leave out Kubernetes' own garbage collector",
    )
    parser.add_argument(
        "--no-scheduler",
        dest="scheduler",
        action="store_false",
        help="leave out the scheduler and the hollow kubelet, so that pods stay pending",
    )
    parser.add_argument(
        "--feature-gates",
        default="",
        metavar="GATES",
        help="for the control plane of hollow nodes, as in DRADeviceTaints=true",
    )
    parser.add_argument("--object-store", action="store_true", help="also run an S3 server")
    parser.add_argument(
        "--until-stdin-closes", action="store_true", help="also stop when standard input closes"
    )
    arguments = parser.parse_args()
    if arguments.gpus is None:
        arguments.gpus = _DEFAULT_GPUS
    elif arguments.gpus < 0 or not arguments.kubelet:
        parser.error("--gpus needs --kubelet and a count of 0 or more")
    if arguments.kubelet and (not arguments.scheduler or arguments.feature_gates):
        parser.error("--no-scheduler and --feature-gates are for hollow nodes")
    if arguments.daemon_image and not (arguments.kubelet and arguments.daemon_image.is_file()):
        parser.error("--daemon-image needs --kubelet and a file that exists")
    return arguments


def _start_hollow(supervisor: Supervisor, arguments: argparse.Namespace) -> ControlPlane:
    plane = control_plane.start(
        supervisor,
        garbage_collector=arguments.garbage_collector,
        scheduler=arguments.scheduler,
        feature_gates=arguments.feature_gates,
    )
    nodes.create(Api(plane.access), *arguments.nodes)
    if arguments.scheduler:
        command = [*python_module(kubelet.__name__), plane.kubeconfig]
        loop = supervisor.start("hollow-kubelet", command)
        supervisor.wait_for(loop, "the hollow kubelet", lambda: loop.has_logged(kubelet.SYNCED))
    return plane


def _restart_on_request(supervisor: Supervisor, plane: ControlPlane) -> NoReturn:
    while True:
        supervisor.check()
        if signal.sigtimedwait(_RESTART, 0.5):
            plane.restart_api_server(supervisor)
            print("restarted", flush=True)


def _write_kubectl(kubeconfig: Path) -> Path:
    """A kubectl that is bound to this cluster and keeps out of the user's ~/.kube."""
    wrapper = kubeconfig.with_name("kubectl")
    settings = {
        "KUBECONFIG": kubeconfig,
        "KUBECACHEDIR": kubeconfig.with_name("kubectl-cache"),
        "KUBERC": "off",
    }
    exports = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in settings.items())
    kubectl = shlex.quote(str(tools.chosen_kubernetes().bin / "kubectl"))
    wrapper.write_text(f'#!/bin/sh\nexport {exports}\nexec {kubectl} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def _make_shared(directory: Path) -> Path:
    """A folder for hostPath volumes, writable whichever user a pod runs as."""
    shared = directory / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    return shared


def _serve(arguments: argparse.Namespace) -> None:
    kubernetes = tools.chosen_kubernetes()
    if arguments.kubelet:
        if kubernetes != tools.KUBERNETES:
            raise ScriptError("--kubelet runs only the newest Kubernetes; unset BELLOWS_KUBERNETES")
        tools.fetch("kubelet")
    if arguments.object_store:
        tools.fetch("object-store")
    kubernetes.fetch()
    started = time.monotonic()
    with ExitStack() as cleanup:
        directory = Path(tempfile.mkdtemp(prefix="bellows-cluster-")).resolve()
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        say(f"starting in {directory}")
        kubeconfig = directory / "kubeconfig"
        facts: Json = {
            "kubeconfig": kubeconfig,
            "kubectl": _write_kubectl(kubeconfig),
            "dir": directory,
            "bin": kubernetes.bin,
        }
        if arguments.kubelet:
            cleanup.callback(cgroups.remove, directory.name)
            cgroups.create(directory.name)
        supervisor = cleanup.enter_context(Supervisor(directory))
        plane = None
        if arguments.kubelet:
            if arguments.daemon_image:
                daemon_image.write_archive(arguments.daemon_image, directory / daemon_image.ARCHIVE)
                facts.update(daemon_image=daemon_image.NAME)
            access, s3_port = outside.start(
                supervisor,
                gpus=arguments.gpus,
                garbage_collector=arguments.garbage_collector,
                object_store=arguments.object_store,
            )
            facts.update(node=isolation.NODE_NAME, image=image.NAME, shared=_make_shared(directory))
            facts.update(mpi_images={mpi.name: name for mpi, name in image.mpi_images().items()})
            facts.update(launchers=tools.LAUNCHERS.root)
            facts.update(paddle=tools.PADDLE.root, transformers=tools.TRANSFORMERS.root)
        else:
            plane = _start_hollow(supervisor, arguments)
            access = plane.access
            s3_port = object_store.start(supervisor) if arguments.object_store else 0
            facts.update(pids=supervisor.pids())
        if arguments.object_store:
            facts["s3"] = {
                "endpoint": f"http://{LOOPBACK}:{s3_port}",
                "endpoint_for_pods": f"http://{isolation.API_ADDRESS}:{object_store.POD_PORT}",
                "access_key": object_store.ACCESS_KEY,
                "secret_key": object_store.SECRET_KEY,
                "rclone": tools.RCLONE.bin / "rclone",
            }
        access.write(kubeconfig)
        say(f"ready in {time.monotonic() - started:.1f} s")
        print(json.dumps(facts, default=str), flush=True)
        if plane:
            _restart_on_request(supervisor, plane)
        supervisor.watch()


def main() -> int:
    arguments = _parse_arguments()
    obstacle = outside.obstacle() if arguments.kubelet or arguments.can_run_kubelet else None
    if arguments.can_run_kubelet:
        if obstacle:
            print(obstacle)
        return 1 if obstacle else 0
    if obstacle:
        raise ScriptError(obstacle)
    return run_guarded(
        lambda: _serve(arguments), until_stdin_closes=arguments.until_stdin_closes, relayed=_RESTART
    )
