"""Builds Bellows, starts it on a private cluster, and shows it at work."""

from __future__ import annotations

import argparse
import os
import time
from contextlib import suppress
from pathlib import Path

from ..api import Access, Api
from ..console import Interrupted, ScriptError, say
from ..edge import Edge
from ..launch import daemon_binary, private_cluster, start_daemon
from ..node import outside
from ..processes import Service, Supervisor
from . import playground, screen
from .edge import EdgeStory
from .jobs import Cast, HollowCast, RealCast
from .story import Story

_DAEMON_FLAGS = ("--max-load=1", "--scale-cooldown=5s", "--autoclean")
# Made-up GPUs make no job faster, so one whose speed was read would not be grown back.
_STORY_FLAG = "--progress-interval=0s"


def _dashboard(daemon: Service) -> str:
    return daemon.log.read_text().split("dashboard at ")[-1].split()[0]


def _use_real_node(forced_hollow: bool) -> bool:
    obstacle = "--hollow was given" if forced_hollow else outside.obstacle()
    if obstacle:
        say(f"using hollow nodes: {obstacle}. Scheduling is real, but pods run nothing.")
    else:
        say(f"using a real kubelet with {RealCast.gpus} made-up GPUs; PyTorch trains on the CPU")
    return obstacle is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("story", nargs="?", choices=["edge"], help="(default: resizing a job)")
    parser.add_argument("--hollow", action="store_true", help="use hollow nodes even as root")
    parser.add_argument("--keep", action="store_true", help="keep the cluster until Ctrl-C")
    arguments = parser.parse_args()

    binary = daemon_binary()
    real = not arguments.story and _use_real_node(arguments.hollow)
    real_node = ["--kubelet", f"--gpus={RealCast.gpus}", f"--daemon-image={binary}"]
    options = real_node if real else [f"--nodes={HollowCast.nodes}"]
    with private_cluster(options) as (cluster, facts), Supervisor(Path(facts["dir"])) as supervisor:

        def check() -> None:
            if cluster.poll() is not None:
                raise ScriptError("the cluster stopped")
            supervisor.check()

        kubeconfig = Path(facts["kubeconfig"])
        api = Api(Access.read(kubeconfig))
        edge = Edge(binary, facts, api, supervisor) if arguments.story else None
        flags = [*_DAEMON_FLAGS, *([f"--transfer-image={facts['daemon_image']}"] if real else [])]
        daemon = (
            edge.daemon
            if edge
            else start_daemon(supervisor, binary, kubeconfig, [*flags, _STORY_FLAG])
        )
        say(f"watch it in a browser at {_dashboard(daemon)}")
        if edge:
            say("the node is a folder, and its pods' workers run as processes of this script")
            EdgeStory(edge, check).play()
        else:
            cast: Cast = RealCast(facts["image"], Path(facts["shared"])) if real else HollowCast()
            Story(api, cast, daemon, check).play()

        if arguments.keep:
            if real:
                supervisor.discard(daemon)
                daemon.log.unlink()
                flags.append("--progress-interval=2s")
                daemon = start_daemon(supervisor, binary, kubeconfig, flags)
                playground.add_claim(api, Path(facts["shared"]))
            screen.heading("The cluster and the daemon are still running")
            print(f"  kubeconfig  {kubeconfig}")
            print(f"  kubectl     {facts['kubectl']}")
            print(f"  daemon log  {daemon.log}")
            print(f"  dashboard   {_dashboard(daemon)}")
            print("To use them, run this in another terminal, and see docs/tutorial.md:")
            print(f"  source {playground.write_variables(facts, binary)}")
            print(f"Press Ctrl-C, or run `kill {os.getpid()}`, to remove them.", flush=True)
            with suppress(Interrupted):
                while True:
                    check()
                    time.sleep(0.5)
    return 0
