"""What a kubelet would do next with a pod. Nothing here talks to the cluster."""

from __future__ import annotations

import ipaddress
import math
import time
import uuid
from dataclasses import dataclass

from ..api import Json

HOLD = "hollow.bellows.dev/hold"
STOP_SECONDS = "hollow.bellows.dev/stop-seconds"
RUN_SECONDS = "hollow.bellows.dev/run-seconds"
EXIT_CODE = "hollow.bellows.dev/exit-code"

_DEFAULT_STOP_SECONDS = 0.3
_TORN_SECONDS = 5
_SIGTERM_EXIT_CODE = 143
_CRASH_EXIT_CODE = 1
# Reserved for benchmarks, so no real host has one of these addresses.
_POD_NETWORK = ipaddress.ip_network("198.18.0.0/15")


@dataclass(frozen=True)
class Step:
    """At `due`, write `status`; or, without one, remove the pod."""

    due: float
    status: Json | None


@dataclass
class Pod:
    """A bound pod, with times finer than the API's whole seconds."""

    manifest: Json
    serial: int
    running_since: float | None = None
    deleted_since: float | None = None

    def observe(self, manifest: Json, now: float) -> None:
        self.manifest = manifest
        if self.running_since is None and manifest["status"].get("phase") == "Running":
            self.running_since = now
        if self.deleted_since is None and "deletionTimestamp" in manifest["metadata"]:
            self.deleted_since = now

    def next_step(self, crash_seconds: float) -> Step | None:
        """`crash_seconds` is how long its node lets a trainer run."""
        metadata, status = self.manifest["metadata"], self.manifest["status"]
        phase, containers = status.get("phase"), status.get("containerStatuses")

        if self.deleted_since is not None:
            grace = metadata.get("deletionGracePeriodSeconds", 0)
            if phase not in ("Succeeded", "Failed"):
                delay = min(self._number(STOP_SECONDS, _DEFAULT_STOP_SECONDS), grace)
                return Step(self.deleted_since + delay, _ended(status, _SIGTERM_EXIT_CODE))
            if grace:
                return Step(0, None)
            # An API server that dies in the middle of a deletion leaves such a pod.
            is_torn = not metadata.get("finalizers")
            return Step(self.deleted_since + _TORN_SECONDS, None) if is_torn else None

        if phase == "Pending" and not containers and not status.get("initContainerStatuses"):
            held = metadata.get("annotations", {}).get(HOLD) == "true"
            return None if held else Step(0, self._started())

        lifetime, exit_code = self._number(RUN_SECONDS, math.inf), int(self._number(EXIT_CODE, 0))
        is_trainer = metadata.get("labels", {}).get("bellows.dev/role") == "trainer"
        if is_trainer and crash_seconds < lifetime:
            lifetime, exit_code = crash_seconds, _CRASH_EXIT_CODE
        untouched = phase == "Running" and all(map(_is_running, containers or []))
        if self.running_since is not None and untouched and lifetime < math.inf:
            return Step(self.running_since + lifetime, _ended(status, exit_code))
        return None

    def _number(self, annotation: str, default: float) -> float:
        return annotated_number(self.manifest, annotation, default)

    def _started(self) -> Json:
        spec, status = self.manifest["spec"], self.manifest["status"]
        now = _timestamp()
        address = str(_POD_NETWORK[1 + self.serial % (_POD_NETWORK.num_addresses - 2)])

        def running(container: Json) -> Json:
            return {
                "name": container["name"],
                "image": container["image"],
                "imageID": container["image"],
                "containerID": f"hollow://{uuid.uuid4().hex}",
                "ready": True,
                "started": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": now}},
            }

        def initialized(container: Json) -> Json:
            is_sidecar = container.get("restartPolicy") == "Always"
            return running(container) if is_sidecar else _terminated(running(container), 0)

        conditions = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
        return {
            **status,
            "phase": "Running",
            "startTime": now,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": _with_conditions(status, conditions, "True"),
            "initContainerStatuses": [initialized(c) for c in spec.get("initContainers", [])],
            "containerStatuses": [running(c) for c in spec["containers"]],
        }


def annotated_number(manifest: Json, annotation: str, default: float) -> float:
    try:
        value = float(manifest["metadata"]["annotations"][annotation])
    except (KeyError, ValueError):
        return default
    return value if math.isfinite(value) else default


def _ended(status: Json, exit_code: int) -> Json:
    ended = {
        **status,
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": _with_conditions(status, ("ContainersReady", "Ready"), "False"),
    }
    for key in ("initContainerStatuses", "containerStatuses"):
        ended[key] = [
            _terminated(container, exit_code) if _is_running(container) else container
            for container in status.get(key, [])
        ]
    return ended


def _is_running(container: Json) -> bool:
    return "running" in container.get("state", {})


def _terminated(container: Json, exit_code: int) -> Json:
    terminated = {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": container["state"]["running"].get("startedAt"),
        "finishedAt": _timestamp(),
    }
    return {**container, "ready": False, "started": False, "state": {"terminated": terminated}}


def _with_conditions(status: Json, types: tuple[str, ...], value: str) -> list[Json]:
    others = [c for c in status.get("conditions", []) if c["type"] not in types]
    return others + [
        {"type": kind, "status": value, "lastTransitionTime": _timestamp()} for kind in types
    ]


def _timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
