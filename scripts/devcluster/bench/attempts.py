"""Follows every trainer in a cluster, to tell which attempts crashed and what they held."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from ..api import Api, ApiError, Json
from ..console import ScriptError

_ALL_PODS = "/api/v1/pods"
_TRAINERS = {"labelSelector": "bellows.dev/role=trainer"}
# A hollow trainer that was stopped exits with 143.
_CRASH_EXIT_CODE = 1


@dataclass
class Trainer:
    """The times are those at which the watch brought the news, as the API has whole seconds."""

    job: str
    attempt: str
    gpus: int
    started: float
    ended: float | None = None
    has_crashed: bool = False

    def gpu_seconds(self) -> float:
        return self.gpus * ((self.ended or time.monotonic()) - self.started)


class Attempts:
    def __init__(self, api: Api) -> None:
        self._trainers: dict[str, Trainer] = {}
        self._error: ApiError | None = None
        version = api.request("GET", f"{_ALL_PODS}?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, args=(api, version), daemon=True).start()

    def of(self, job: str) -> list[Trainer]:
        """Every trainer that has started."""
        if self._error:
            raise ScriptError(f"some changes to pods were missed: {self._error}")
        return [trainer for trainer in list(self._trainers.values()) if trainer.job == job]

    def crashed(self, job: str, *, is_group: bool) -> list[list[Trainer]]:
        """The trainers of each attempt that ended in a crash. Independent ones crash alone."""
        attempts = defaultdict(list)
        for number, trainer in enumerate(self.of(job)):
            attempts[trainer.attempt if is_group else str(number)].append(trainer)
        return [each for each in attempts.values() if any(pod.has_crashed for pod in each)]

    def _follow(self, api: Api, version: str) -> None:
        try:
            while True:
                for event in api.watch(_ALL_PODS, _TRAINERS, version):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._note(event["object"], is_gone=event["type"] == "DELETED")
        except ApiError as error:
            self._error = error

    def _note(self, pod: Json, *, is_gone: bool) -> None:
        metadata, phase, now = pod["metadata"], pod["status"]["phase"], time.monotonic()
        if phase == "Running" and metadata["uid"] not in self._trainers:
            self._trainers[metadata["uid"]] = Trainer(
                job=metadata["labels"]["bellows.dev/job"],
                attempt=metadata["annotations"]["bellows.dev/attempt"],
                gpus=int(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]),
                started=now,
            )
        trainer = self._trainers.get(metadata["uid"])
        if trainer and trainer.ended is None and (is_gone or phase != "Running"):
            trainer.ended = now
            state = pod["status"]["containerStatuses"][0]["state"]
            trainer.has_crashed = state.get("terminated", {}).get("exitCode") == _CRASH_EXIT_CODE
