"""Checks that the usual start commands form one group, by running one copy for each pod.

Usage: scripts/tools transformers && python3 tests/launchers.py
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("BELLOWS_TOOLS") or REPO / ".tools")
HOOK = REPO / "src/supervisor/python"
# Also loopback, but not what a script means by localhost.
ADDRESS = "127.0.0.2"
TORCHRUN = "python -m torch.distributed.run"
ACCELERATE = "python -m accelerate.commands.accelerate_cli launch"

JOIN = """
import os, torch.distributed as dist
{before}
dist.init_process_group("gloo")
os.write(1, f"rank {{dist.get_rank()}} of {{dist.get_world_size()}}\\n".encode())
dist.barrier()
{after}
dist.destroy_process_group()
"""
# Starts much faster than a script that imports PyTorch.
SHOW = 'echo "rank $RANK of $WORLD_SIZE"\n'


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((ADDRESS, 0))
        return int(probe.getsockname()[1])


def pod_environment(
    rank: int, size: int, processes: int, port: int, packages: str = "transformers"
) -> dict[str, str]:
    """What a command finds under the default runtime, if it does not name its launcher."""
    exported = {
        **dict.fromkeys(("NNODES", "PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), size),
        **dict.fromkeys(("NPROC_PER_NODE", "LOCAL_WORLD_SIZE"), processes),
        **{"NODE_RANK": rank, "MASTER_ADDR": ADDRESS, "MASTER_PORT": port, "LOCAL_RANK": 0},
        **{"RANK": rank * processes, "WORLD_SIZE": size * processes},
        **{"FORCE_TORCHRUN": 1, "PYTHONUNBUFFERED": 1},
    }
    group = {
        **{"rank": rank, "size": size, "processes": processes, "address": ADDRESS, "port": port},
        **{"graceSeconds": 45, "countsProcesses": True, "exported": list(exported)},
    }
    variables = {
        **exported,
        "BELLOWS_GROUP": json.dumps(group),
        "PET_NNODES": f"{size}:{size}",
        "PET_NPROC_PER_NODE": processes,
        "PET_MAX_RESTARTS": 0,
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ENDPOINT": f"{ADDRESS}:{free_port()}",
        "PET_RDZV_ID": "job-1",
        "PET_RDZV_CONF": f"is_host={int(rank == 0)},join_timeout=900,read_timeout=900",
        "PET_LOCAL_ADDR": "127.0.0.1",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1,
        "PATH": f"{TOOLS}/pytorch/bin:{os.defpath}",
        "PYTHONPATH": f"{HOOK}:{TOOLS / packages}",
        "PYTHONDONTWRITEBYTECODE": 1,
        "LD_LIBRARY_PATH": TOOLS / "pytorch/lib",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": 1,
        "HF_HUB_OFFLINE": 1,
    }
    return {name: str(value) for name, value in variables.items()}


@dataclass
class Pod:
    code: int
    output: str

    def lines(self, start: str) -> list[str]:
        return sorted(line for line in self.output.splitlines() if line.startswith(start))


class Launchers(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.write("show.sh", SHOW)

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)

    @contextlib.contextmanager
    def started(self, command: str, variables: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            ["sh", "-c", command],
            cwd=self.folder,
            env={**variables, "HOME": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def run_pods(self, command: str, size: int, processes: int = 1) -> list[Pod]:
        port = free_port()
        with contextlib.ExitStack() as stack:
            pods = [
                stack.enter_context(
                    self.started(command, pod_environment(i, size, processes, port))
                )
                for i in range(size)
            ]
            outputs = [pod.communicate(timeout=120)[0] for pod in pods]
            return [Pod(pod.returncode, output) for pod, output in zip(pods, outputs)]

    def assert_one_group(self, pods: list[Pod], processes: int, overridden: str = "") -> None:
        world = len(pods) * processes
        for index, pod in enumerate(pods):
            ranks = range(index * processes, (index + 1) * processes)
            self.assertEqual(pod.code, 0, pod.output)
            self.assertEqual(
                pod.lines("rank "), [f"rank {r} of {world}" for r in ranks], pod.output
            )
            self.assertEqual(len(pod.lines("[bellows] ")), int(bool(overridden)), pod.output)
            self.assertIn(overridden, "".join(pod.lines("[bellows] ")))

    def test_torchrun_joins_whatever_it_is_told_and_keeps_its_process_count(self) -> None:
        flags = "--standalone --nnodes 1 --nproc-per-node 2 --rdzv-id $$ --no-python"
        pods = self.run_pods(f"{TORCHRUN} {flags} sh show.sh", size=2)
        self.assert_one_group(pods, processes=2, overridden="--nnodes=1, --standalone")

    def test_launchers_side_by_side_in_a_lone_pod_do_not_collide(self) -> None:
        # Each waits until the other is running.
        self.write("meet.sh", "touch $1; until [ -e a -a -e b ]; do sleep 0.1; done\n" + SHOW)
        launch = f"{TORCHRUN} --no-python sh meet.sh"
        (pod,) = self.run_pods(f"{launch} a & {launch} b && wait $!", size=1)
        self.assertEqual((pod.code, pod.lines("rank ")), (0, ["rank 0 of 1"] * 2), pod.output)
        self.assertEqual(pod.lines("[bellows] "), [])

    def test_accelerate_joins_despite_a_config_file_for_one_machine(self) -> None:
        config = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "NO"}
        self.write("one.json", json.dumps({**config, "num_machines": 1, "num_processes": 1}))
        pods = self.run_pods(f"{ACCELERATE} --config_file one.json --no_python sh show.sh", size=2)
        self.assert_one_group(pods, processes=1, overridden="num_machines=1")

    def test_accelerate_joins_on_the_cpu_without_being_told_to(self) -> None:
        self.write(
            "train.py",
            "from accelerate import PartialState\n"
            "state = PartialState()\n"
            "print(f'rank {state.process_index} of {state.num_processes}')\n"
            "state.wait_for_everyone()\n"
            "state.destroy_process_group()\n",
        )
        self.assert_one_group(self.run_pods(f"{ACCELERATE} train.py", size=2), processes=1)

    def test_a_plain_script_that_names_localhost_joins_with_all_its_processes(self) -> None:
        localhost = "os.environ.update(MASTER_ADDR='localhost', MASTER_PORT='0'); os.chdir('/')"
        self.write("train.py", JOIN.format(before=localhost, after=""))
        pods = self.run_pods("python train.py", size=2, processes=2)
        self.assert_one_group(pods, processes=2, overridden="MASTER_ADDR=localhost")

    def test_a_sibling_that_fails_late_fails_the_first_process(self) -> None:
        late = "if dist.get_rank(): import time; time.sleep(1); os._exit(7)"
        self.write("train.py", JOIN.format(before="", after=late))
        (pod,) = self.run_pods("python train.py", size=1, processes=2)
        self.assertEqual(pod.code, 7, pod.output)

    def test_torchrun_gives_its_workers_the_whole_grace_period(self) -> None:
        self.write(
            "stop.py",
            "from unittest.mock import Mock\n"
            "from torch.distributed.elastic.multiprocessing.api import PContext\n"
            "PContext.close(Mock(_close=lambda death_sig, timeout: print('waits', timeout)))\n",
        )
        (pod,) = self.run_pods("python stop.py", size=1)
        self.assertEqual(pod.lines("waits"), ["waits 45"], pod.output)

    def test_a_worker_keeps_its_data_loaders_while_it_saves(self) -> None:
        self.write(
            "train.py",
            "import os, signal, time, torch\n"
            "stops = []\n"
            "signal.signal(signal.SIGTERM, lambda *_: stops.append(1))\n"
            "batches = iter(torch.utils.data.DataLoader(range(99), num_workers=1))\n"
            "next(batches)\n"
            "os.kill(os.getppid(), signal.SIGTERM)\n"
            "while not stops: time.sleep(0.1)\n"
            "print('saved after', len(list(batches)))\n",
        )
        (pod,) = self.run_pods(f"{TORCHRUN} train.py", size=1)
        self.assertEqual(pod.lines("saved"), ["saved after 98"], pod.output)

    def test_an_unexpected_library_is_left_alone(self) -> None:
        (self.folder / "jax").mkdir()
        self.write("jax/distributed.py", "")
        (pod,) = self.run_pods("python -c 'import jax.distributed'", size=1)
        self.assertEqual((pod.code, len(pod.lines("[bellows] Could not"))), (0, 1), pod.output)

    def test_the_images_own_sitecustomize_still_runs(self) -> None:
        self.write("sitecustomize.py", "print('theirs')")
        check = "import sitecustomize as s; print(s.__file__)"
        command = f'PYTHONPATH="$PYTHONPATH:$PWD" {sys.executable} -c "{check}"'
        (pod,) = self.run_pods(command, size=1)
        self.assertEqual(pod.output.split(), ["theirs", f"{self.folder}/sitecustomize.py"])


if __name__ == "__main__":
    unittest.main()
