"""Brings ElasticJobs, FfDL jobs and TrainingJobs to every phase, and holds them there."""

from __future__ import annotations

from ..api import Json
from .manifests import RUNTIMES, TRANSFERS, elastic_job, in_pool, role, slow_to_stop, training_job
from .scene import Scene


def arrange(scene: Scene) -> None:
    for act in (_running, _sharing, _starting, _scaling, _ended, _with_storage, _in_trouble):
        act(scene)


def _start(scene: Scene, manifest: Json, size: int) -> Json:
    job = scene.create(manifest)
    scene.runs(job, size)
    return job


def _crash(scene: Scene, job: Json) -> None:
    scene.exit(scene.running(job, "trainer")[0], 3)


def _running(scene: Scene) -> None:
    for runtime in RUNTIMES:
        roles = [role("chief", leader=True), role("ps")] if runtime == "TensorFlow" else []
        _start(scene, elastic_job(runtime.lower(), runtime, 1, 2, roles=roles), 2)
    _start(scene, training_job("tj-running", 1, 2), 2)
    scene.runs(scene.create_ffdl_job("ffdl-running"), 2)


def _sharing(scene: Scene) -> None:
    """These jobs are below their maximum, so a planner that misread them would resize them."""
    scene.add_node("full", "full", 4)
    first = _start(scene, in_pool("full", elastic_job("shrunk", "Torch", 1, 4)), 4)
    _start(scene, in_pool("full", elastic_job("newcomer", "Independent", 2, 2)), 2)
    scene.runs(first, 2)
    for manifest in (elastic_job("pending", "Gang", 2, 2), training_job("tj-pending", 2, 2)):
        waiting = scene.create(in_pool("full", manifest))
        scene.shows(waiting, phase="Pending", reason="InsufficientCapacity")

    scene.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": "vision"}})
    account = "/api/v1/namespaces/vision/serviceaccounts/default"
    scene.until("the service account", lambda: scene.api.find(account))
    gpus = "nvidia.com/gpu"
    spec = {"namespaces": ["vision"], "guaranteed": {gpus: 1}, "limit": {gpus: 2}, "weight": 2}
    team = {"apiVersion": "bellows.dev/v1", "kind": "Team", "metadata": {"name": "vision"}}
    scene.create({**team, "spec": spec})
    limited = elastic_job("limited", "Independent", 1, 4)
    limited["metadata"]["namespace"] = "vision"
    scene.shows(_start(scene, limited, 2), reason="TeamLimit")


def _starting(scene: Scene) -> None:
    scene.add_node("slow", "slow", 2, frozen=True)
    for manifest in (elastic_job("creating", "Torch", 1, 1), training_job("tj-creating", 1, 1)):
        scene.shows(scene.create(in_pool("slow", manifest)), phase="Creating")


def _scaling(scene: Scene) -> None:
    for manifest in (elastic_job("growing", "Torch", 1, 2), training_job("tj-growing", 1, 2)):
        pool = manifest["metadata"]["name"]
        scene.add_node(f"{pool}-1", pool, 1)
        job = _start(scene, in_pool(pool, manifest), 1)
        scene.add_node(f"{pool}-2", pool, 1, frozen=True)
        scene.shows(job, phase="Scaling")
    job = _start(scene, slow_to_stop(elastic_job("shrinking", "Gang", 1, 2)), 2)
    scene.edit(job, trainers={"max": 1})
    scene.shows(job, phase="Scaling")


def _ended(scene: Scene) -> None:
    for manifest in (elastic_job("suspended", "Torch", 1, 1), training_job("tj-suspended", 1, 1)):
        job = _start(scene, manifest, 1)
        scene.edit(job, suspend=True)
        scene.shows(job, phase="Suspended")
    for manifest in (elastic_job("succeeded", "Torch", 1, 1), training_job("tj-succeeded", 1, 1)):
        job = _start(scene, manifest, 1)
        scene.end_training(job)
        scene.shows(job, phase="Succeeded")
    strict = elastic_job("failed", "Torch", 1, 1, restartLimit=0)
    for manifest in (strict, training_job("tj-failed", 1, 1)):
        job = _start(scene, manifest, 1)
        _crash(scene, job)
        scene.shows(job, phase="Failed")
    # On scratch, the trainers' own pods store their outputs.
    halting, halted = map(scene.create_ffdl_job, ("ffdl-halting", "ffdl-halted"))
    for job in (halting, halted):
        scene.runs(job, 2)
        scene.edit(job, halt=True)
        scene.shows(job, phase="Storing")
    scene.end_training(halted)
    scene.shows(halted, phase="Halted")


def _with_storage(scene: Scene) -> None:
    def with_claim(name: str, **spec: object) -> Json:
        job = scene.create(
            elastic_job(name, "Torch", 1, 1, storage={"size": "20Gi"}, **TRANSFERS, **spec)
        )
        scene.bind_claim(job)
        return job

    def in_training(name: str, **spec: object) -> Json:
        job = with_claim(name, **spec)
        scene.end_transfer(job, "Download")
        scene.runs(job, 1)
        return job

    _start(scene, elastic_job("on-scratch", "Torch", 1, 1, storage={}), 1)
    with_claim("downloading")
    in_training("on-a-claim", isolated=True)
    storing, halting, halted = map(in_training, ("storing", "halting", "halted"))
    scene.end_training(storing)
    for job in (halting, halted):
        scene.edit(job, halt=True)
    for job in (storing, halting):
        scene.transfer(job, "Upload")
        scene.shows(job, phase="Storing")
    scene.end_transfer(halted, "Upload")
    scene.shows(halted, phase="Halted")


def _in_trouble(scene: Scene) -> None:
    scene.add_node("faulty", "mixed", 1)
    rejected = _start(scene, in_pool("mixed", elastic_job("set-back", "Gang", 1, 1)), 1)
    scene.add_node("sound", "mixed", 1)
    pod = scene.running(rejected, "trainer")[0]
    scene.set_status(pod, phase="Failed", reason="UnexpectedAdmissionError", message="no devices")
    scene.until("a setback", lambda: "setback" in scene.status(rejected))
    scene.until("its new pod", lambda: scene.running(rejected, "trainer"))
    scene.runs(rejected, 1)

    # A group's crash is counted only when its last trainer has stopped.
    crashed = _start(scene, slow_to_stop(elastic_job("crashed", "Gang", 2, 2)), 2)
    _crash(scene, crashed)
    scene.until("the crash", lambda: "restart" in scene.status(crashed))

    waiting = _start(scene, elastic_job("backing-off", "Torch", 1, 1), 1)
    _crash(scene, waiting)
    scene.shows(waiting, restarts=1)
