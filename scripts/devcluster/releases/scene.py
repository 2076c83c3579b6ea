"""A private cluster whose daemon can be swapped, and ways to steer the jobs on it."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..api import Access, Api, Json
from ..console import ScriptError
from ..hollow.nodes import FROZEN
from ..hollow.pods import EXIT_CODE, RUN_SECONDS
from ..launch import private_cluster, start_daemon
from ..paths import EXAMPLES
from ..processes import Service, Supervisor, output_of

# The tests that load a recording start their daemon with the same settings.
_FLAGS = (
    "--max-load=1",
    "--scale-cooldown=0s",
    "--regrow-delay=0s",
    "--transfer-image=example.com/bellows",
)


def path_of(resource: Json) -> str:
    version, metadata = resource["apiVersion"], resource["metadata"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    within = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{root}{within}/{resource['kind'].lower()}s/{metadata['name']}"


def role_of(pod: Json) -> str:
    return str(pod["metadata"]["labels"]["bellows.dev/role"])


def is_running(pod: Json) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


class Scene:
    daemon: Service
    binary: Path

    def __init__(self, facts: Json, supervisor: Supervisor) -> None:
        self.facts, self.supervisor = facts, supervisor
        self.kubeconfig = Path(facts["kubeconfig"])
        self.api = Api(Access.read(self.kubeconfig))

    def start_daemon(self, binary: Path, flags: Sequence[str] = ()) -> None:
        self.binary = binary
        self.daemon = start_daemon(self.supervisor, binary, self.kubeconfig, [*_FLAGS, *flags])

    def stop(self, service: Service) -> None:
        """Stops it as a kubelet would."""
        service.process.terminate()
        service.process.wait(timeout=60)
        self.supervisor.discard(service)

    def until(self, what: str, reached: Callable[[], object]) -> None:
        self.supervisor.wait_for(self.daemon, what, reached)

    def create(self, resource: Json) -> Json:
        return self.api.request("POST", path_of(resource).rpartition("/")[0], resource)

    def create_from_yaml(self, text: str) -> Json:
        file = self.supervisor.directory / "manifest.yaml"
        file.write_text(text)
        command = [self.facts["kubectl"], "create", "-f", file, "-o", "json"]
        # One object follows another, and the last of a file is its job.
        return dict(json.loads("{" + f"\n{output_of(command)}".rpartition("\n{")[2]))

    def create_ffdl_job(self, name: str) -> Json:
        file = self.supervisor.directory / "manifest.yml"
        example = (EXAMPLES / "ffdl" / "manifest.yml").read_text()
        file.write_text(example.replace("two_learners", name))
        return self.create_from_yaml(output_of([self.binary, "convert", file]))

    def add_node(self, name: str, pool: str, gpus: int, *, frozen: bool = False) -> None:
        """Its taint keeps off every job that is not `in_pool`."""
        resources = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        node = {
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "pool": pool},
                "annotations": {FROZEN: "true"} if frozen else {},
            },
            "spec": {"taints": [{"key": "pool", "value": pool, "effect": "NoSchedule"}]},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.api.request("POST", "/api/v1/nodes", node)

    def edit(self, job: Json, **spec: object) -> None:
        self.api.request("PATCH", path_of(job), {"spec": spec})

    def status(self, job: Json) -> Json:
        """Of a TrainingJob, the part that is the same as an ElasticJob's."""
        status = self.api.request("GET", path_of(job)).get("status", {})
        return dict(status.get("bellows", status))

    def shows(self, job: Json, **fields: object) -> None:
        what = f"{job['metadata']['name']} to show {fields}"
        try:
            self.until(what, lambda: fields.items() <= self.status(job).items())
        except ScriptError as error:
            raise ScriptError(f"{error}\nIts status is {self.status(job)}") from error

    def runs(self, job: Json, size: int) -> None:
        self.shows(job, phase="Running", trainers={"desired": size, "running": size})

    def list(self, namespace: str, kind: str, selector: str) -> Sequence[Json]:
        path = f"/api/v1/namespaces/{namespace}/{kind.lower()}s?labelSelector={selector}"
        items = self.api.request("GET", path)["items"]
        return [{"apiVersion": "v1", "kind": kind, **item} for item in items]

    def owned(self, job: Json, kind: str) -> Sequence[Json]:
        metadata = job["metadata"]
        return self.list(metadata["namespace"], kind, f"bellows.dev/job-uid={metadata['uid']}")

    def running(self, job: Json, role: str) -> Sequence[Json]:
        return [pod for pod in self.owned(job, "Pod") if role_of(pod) == role and is_running(pod)]

    def exit(self, pod: Json, code: int) -> None:
        annotations = {RUN_SECONDS: "0", EXIT_CODE: str(code)}
        self.api.request("PATCH", path_of(pod), {"metadata": {"annotations": annotations}})

    def succeed(self, pod: Json) -> None:
        """Each container ends with the message of a transfer that went well, in case it is one."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ending = {"exitCode": 0, "message": '"Done"', "startedAt": now, "finishedAt": now}
        ended = {"ready": False, "started": False, "state": {"terminated": ending}}
        containers = [{**each, **ended} for each in pod["status"]["containerStatuses"]]
        self.set_status(pod, phase="Succeeded", containerStatuses=containers)

    def end_training(self, job: Json) -> None:
        for pod in self.running(job, "trainer"):
            self.succeed(pod)

    def set_status(self, pod: Json, **status: object) -> None:
        self.api.request("PATCH", f"{path_of(pod)}/status", {"status": status})

    def bind_claim(self, job: Json) -> None:
        """Plays the provisioner, and returns when the job's download has begun."""
        self.until("a claim", lambda: self.owned(job, "PersistentVolumeClaim"))
        (claim,) = self.owned(job, "PersistentVolumeClaim")
        name = claim["metadata"]["name"]
        spec = {
            "capacity": {"storage": "4Ti"},
            "accessModes": ["ReadWriteMany"],
            "nfs": {"server": "example.com", "path": "/"},
        }
        volume = {"metadata": {"name": name}, "spec": spec}
        self.api.request("POST", "/api/v1/persistentvolumes", volume)
        binds = itertools.count(1)

        # The scheduler can miss one change to a claim, and would then leave the pod for minutes.
        def bind_again() -> object:
            annotations = {"pv.kubernetes.io/bind-completed": str(next(binds))}
            bound = {"metadata": {"annotations": annotations}, "spec": {"volumeName": name}}
            self.api.request("PATCH", path_of(claim), bound)
            return self.running(job, "Download")

        self.until("the Download pod", bind_again)

    def transfer(self, job: Json, role: str) -> Json:
        """Waits for the job's Download or Upload pod to run."""
        self.until(f"the {role} pod", lambda: self.running(job, role))
        return self.running(job, role)[0]

    def end_transfer(self, job: Json, role: str) -> None:
        self.succeed(self.transfer(job, role))


@contextmanager
def private_scene() -> Iterator[Scene]:
    """Its two nodes hold every job at its maximum."""
    cluster = private_cluster(["--nodes=2x32"])
    with cluster as (_, facts), Supervisor(Path(facts["dir"])) as supervisor:
        yield Scene(facts, supervisor)
