"""The Node objects."""

from __future__ import annotations

import math

from ..api import Api, Json, is_true
from .pods import annotated_number

FROZEN = "hollow.bellows.dev/frozen"
CRASH_SECONDS = "hollow.bellows.dev/crash-seconds"


def create(api: Api, count: int, gpus: int) -> None:
    """Creates n1, n2 and so on. They have no addresses, so the API server never dials them."""
    resources = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
    for number in range(1, count + 1):
        name = f"n{number}"
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        }
        node = {"metadata": {"name": name, "labels": labels}, "status": status}
        api.request("POST", "/api/v1/nodes", node)


def is_responsive(node: Json) -> bool:
    """Whether the node's kubelet would be doing its job."""
    frozen = node["metadata"].get("annotations", {}).get(FROZEN) == "true"
    return is_true(node, "Ready") and not frozen


def crash_seconds(node: Json) -> float:
    """How long a trainer can run there before it crashes."""
    return annotated_number(node, CRASH_SECONDS, math.inf)
