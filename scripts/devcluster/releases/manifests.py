"""Small jobs of every kind. Each trainer takes one GPU."""

from __future__ import annotations

from ..api import Json

RUNTIMES = ("Torch", "Paddle", "Gang", "TensorFlow", "Independent")
TRANSFERS: Json = {"inputs": [{"url": "s3://data"}], "outputs": [{"url": "s3://models/a"}]}

_IMAGE = "example.com/x"
_ONE_GPU = {"limits": {"nvidia.com/gpu": 1}}


def elastic_job(name: str, runtime: str, least: int, most: int, **spec: object) -> Json:
    container = {"name": "main", "image": _IMAGE, "resources": _ONE_GPU}
    trainers = {"min": least, "max": most, "template": {"spec": {"containers": [container]}}}
    return {
        "apiVersion": "bellows.dev/v1",
        "kind": "ElasticJob",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"runtime": runtime, "trainers": trainers, **spec},
    }


def role(name: str, **settings: object) -> Json:
    template = {"spec": {"containers": [{"name": "main", "image": _IMAGE}]}}
    return {"name": name, "template": template, **settings}


def training_job(name: str, least: int, most: int, **spec: object) -> Json:
    """It is fault-tolerant if it is elastic, as the Paddle operator required."""
    sizes = {"min-instance": least, "max-instance": most}
    return {
        "apiVersion": "paddlepaddle.org/v1alpha1",
        "kind": "TrainingJob",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "image": _IMAGE,
            "fault_tolerant": least < most,
            "trainer": {"entrypoint": "python train.py", "resources": _ONE_GPU, **sizes},
            "pserver": {"min-instance": 1},
            **spec,
        },
    }


def in_pool(pool: str, job: Json) -> Json:
    """Keeps the job's trainers to the nodes that `Scene.add_node` made for this pool."""
    selector, tolerations = {"pool": pool}, [{"key": "pool", "value": pool}]
    if job["kind"] == "TrainingJob":
        job["spec"]["trainer"].update(node_selector=selector, tolerations=tolerations)
    else:
        pod = job["spec"]["trainers"]["template"]["spec"]
        pod.update(nodeSelector=selector, tolerations=tolerations)
    return job


def slow_to_stop(job: Json) -> Json:
    """A trainer of this ElasticJob that is deleted goes on running for an hour."""
    template = job["spec"]["trainers"]["template"]
    template["metadata"] = {"annotations": {"hollow.bellows.dev/stop-seconds": "3600"}}
    template["spec"]["terminationGracePeriodSeconds"] = 3600
    return job
