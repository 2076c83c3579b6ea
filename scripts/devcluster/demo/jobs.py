"""The demo's two jobs, for either kind of cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from ..api import Api, ApiError, Json
from ..hollow.pods import RUN_SECONDS

JOBS = "/apis/bellows.dev/v1/namespaces/default/elasticjobs"
PODS = "/api/v1/namespaces/default/pods"
A = "job-a"
B = "job-b"
A_MIN = 2


def pods_of(api: Api, job: str) -> list[Json]:
    pods: list[Json] = api.request("GET", f"{PODS}?labelSelector=bellows.dev/job={job}")["items"]
    return pods


def _job(name: str, runtime: str, sizes: tuple[int, int], container: Json, pod: Json) -> Json:
    trainer = {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": "1"}}, **container}
    template = {"spec": {"containers": [trainer], "terminationGracePeriodSeconds": 20, **pod}}
    return {
        "apiVersion": "bellows.dev/v1",
        "kind": "ElasticJob",
        "metadata": {"name": name},
        "spec": {
            "runtime": runtime,
            "trainers": {"min": sizes[0], "max": sizes[1], "template": template},
        },
    }


class Cast(ABC):
    """Job A can use all `gpus`. Job B needs `b_size` of them."""

    gpus: int
    b_size: int
    training_log: Path | None = None

    def job_a(self) -> Json:
        # As it would be started on one machine.
        command = [
            *("torchrun", "--standalone", "/examples/launchers/train_ddp.py"),
            *(f"--checkpoint-dir=/shared/{A}", "--steps=10000", "--step-seconds=0.1"),
        ]
        return _job(A, "Torch", (A_MIN, self.gpus), *self._pod(command))

    def job_b(self) -> Json:
        command = ["sh", "-c", f"until [ -e /shared/{B}/finish ]; do sleep 1; done"]
        return _job(B, "Independent", (self.b_size, self.b_size), *self._pod(command))

    @abstractmethod
    def _pod(self, command: list[str]) -> tuple[Json, Json]:
        """Fields of the container, and of the pod's spec."""

    @abstractmethod
    def finish(self, api: Api, job: str) -> None:
        """Lets the job's trainers succeed."""


class RealCast(Cast):
    gpus = 4
    b_size = 2

    def __init__(self, image: str, shared: Path) -> None:
        self._image = image
        self._shared = shared
        self.training_log = shared / A / "train.log"

    def _pod(self, command: list[str]) -> tuple[Json, Json]:
        mount = {"name": "shared", "mountPath": "/shared"}
        volume = {"name": "shared", "hostPath": {"path": str(self._shared)}}
        container = {"image": self._image, "command": command, "volumeMounts": [mount]}
        return container, {"volumes": [volume]}

    def finish(self, api: Api, job: str) -> None:
        (self._shared / job).mkdir(exist_ok=True)
        (self._shared / job / "finish").touch()


class HollowCast(Cast):
    nodes = "4x8"
    gpus = 32
    b_size = 8

    def _pod(self, command: list[str]) -> tuple[Json, Json]:
        return {"image": "example.com/train:1", "command": command}, {}

    def finish(self, api: Api, job: str) -> None:
        patch = {"metadata": {"annotations": {RUN_SECONDS: "0"}}}
        for pod in pods_of(api, job):
            # Once the first have succeeded, the daemon may remove the rest.
            with suppress(ApiError):
                api.request("PATCH", f"{PODS}/{pod['metadata']['name']}", patch)
