"""The four acts. Each ends when the cluster is seen to be in the state that it promises."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..api import Api, Json
from ..processes import Service
from . import screen
from .jobs import A_MIN, JOBS, A, B, Cast, pods_of

_ACT_SECONDS = 240
_STEPS_TO_WATCH = 80


class Story:
    def __init__(self, api: Api, cast: Cast, daemon: Service, check: Callable[[], None]) -> None:
        """`check` raises if the cluster or the daemon has gone."""
        self._api = api
        self._cast = cast
        self._daemon = daemon
        self._check = check
        self._screen = screen.Screen(cast.training_log)
        self._statuses: dict[str, Json] = {}

    def play(self) -> None:
        gpus, b_size = self._cast.gpus, self._cast.b_size

        screen.heading(f"1. Job A can use {A_MIN} to {gpus} GPUs. It fills the idle cluster.")
        self._api.request("POST", JOBS, self._cast.job_a())
        self._until_a_trains(gpus)
        first_pods = self._pods_of_a()

        screen.heading(f"2. Job B needs {b_size} GPUs, and none is free. A shrinks to free them.")
        self._api.request("POST", JOBS, self._cast.job_b())
        self._until(f"{B} to run", lambda: self._runs(B, b_size))
        self._until_a_trains(gpus - b_size)
        self._show_survivors(first_pods)

        screen.heading("3. B ends. A grows back.")
        self._finish(B)
        self._until_a_trains(gpus)
        self._show_survivors(first_pods)

        screen.heading("4. A finishes, and its pods are cleaned up.")
        self._finish(A)
        self._until(f"the pods of {A} to be removed", lambda: not pods_of(self._api, A))
        self._screen.note(A, "no pods are left")

        screen.heading("What the jobs recorded")
        for job, status in self._statuses.items():
            screen.summary(job, status)

    def _pods_of_a(self) -> dict[str, str]:
        """Names by UID."""
        pods = (pod["metadata"] for pod in pods_of(self._api, A))
        return {pod["uid"]: pod["name"] for pod in pods if "deletionTimestamp" not in pod}

    def _show_survivors(self, first_pods: dict[str, str]) -> None:
        """Hollow pods run no supervisor, and so are replaced."""
        if self._cast.training_log is None:
            return
        kept = sorted(name for uid, name in self._pods_of_a().items() if uid in first_pods)
        if len(kept) != self._cast.gpus - self._cast.b_size:
            raise self._daemon.failure(f"{A} was not resized in place: it kept only {kept}")
        self._screen.note(A, f"resized in place: {' and '.join(kept)} are the pods it began with")

    def _phase(self, job: str) -> str:
        return str(self._statuses.get(job, {}).get("phase"))

    def _runs(self, job: str, size: int) -> bool:
        trainers = self._statuses.get(job, {}).get("trainers", {})
        counts = (trainers.get("running"), trainers.get("desired"))
        return self._phase(job) == "Running" and counts == (size, size)

    def _until_a_trains(self, size: int) -> None:
        def trains() -> bool:
            seen = self._screen
            stepped = seen.trainers_in_run == size and seen.steps_in_run >= _STEPS_TO_WATCH
            return self._runs(A, size) and (stepped or self._cast.training_log is None)

        self._until(f"{A} to train with {size} trainers", trains)

    def _finish(self, job: str) -> None:
        self._cast.finish(self._api, job)
        self._until(f"{job} to succeed", lambda: self._phase(job) == "Succeeded")

    def _until(self, what: str, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _ACT_SECONDS
        while True:
            self._check()
            self._observe()
            if reached():
                return
            for job, status in self._statuses.items():
                if self._phase(job) == "Failed":
                    raise self._daemon.failure(f"{job} failed: {status.get('message')}")
            if time.monotonic() > deadline:
                raise self._daemon.failure(f"waited {_ACT_SECONDS} s for {what}")
            time.sleep(0.25)

    def _observe(self) -> None:
        self._screen.show_training()
        for job in self._api.request("GET", JOBS)["items"]:
            name = job["metadata"]["name"]
            self._statuses[name] = job.get("status", {})
            self._screen.show_status(name, self._statuses[name])
