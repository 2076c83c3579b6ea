"""Usage: python -m devcluster.hollow.kubelet KUBECONFIG

Plays kubelet for every node. Each status write names the version it was decided from, so a
status written by anyone else wins.
"""

from __future__ import annotations

import heapq
import itertools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

from ..api import Access, Api, ApiError, Json
from ..console import say
from .nodes import crash_seconds, is_responsive
from .pods import Pod, Step

SYNCED = "caches synced"

_WRITERS = 4
_RETRY_SECONDS = 0.5


class Kubelet:
    """Two watches fill the caches; writers carry out each pod's next step when it is due."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._changed = threading.Condition()
        # The nodes whose kubelets work, with how long each lets a trainer run.
        self._responsive: dict[str, float] = {}
        self._pods: dict[str, Pod] = {}
        self._serials = itertools.count()
        # An entry of the heap counts only while `_due` agrees with it.
        self._heap: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}

    def run(self) -> None:
        threads = [threading.Thread(target=self._write_forever) for _ in range(_WRITERS)]
        synced = threading.Semaphore(0)
        watches = [
            ("/api/v1/nodes", {}, self._on_node, synced),
            ("/api/v1/pods", {"fieldSelector": "spec.nodeName!="}, self._on_pod, synced),
        ]
        threads += [threading.Thread(target=self._mirror, args=watch) for watch in watches]
        for thread in threads:
            thread.start()
        for _ in watches:
            synced.acquire()
        say(SYNCED)

    def _mirror(
        self,
        path: str,
        query: dict[str, str],
        handle: Callable[[Json, bool], None],
        synced: threading.Semaphore,
    ) -> None:
        """Calls `handle(object, exists)` for every change, listing again if the watch breaks."""
        known: dict[str, Json] = {}

        def apply(item: Json, exists: bool) -> None:
            item["metadata"].pop("managedFields", None)
            if exists:
                known[item["metadata"]["uid"]] = item
            else:
                known.pop(item["metadata"]["uid"], None)
            with self._changed:
                handle(item, exists)

        while True:
            try:
                listing = self._api.request("GET", f"{path}?{urlencode(query)}")
                for uid in known.keys() - {item["metadata"]["uid"] for item in listing["items"]}:
                    apply(known[uid], False)
                for item in listing["items"]:
                    apply(item, True)
                synced.release()
                version = listing["metadata"]["resourceVersion"]
                while True:
                    for event in self._api.watch(path, query, version):
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            apply(event["object"], event["type"] != "DELETED")
            except ApiError as error:
                say(f"listing again: {error}")
                time.sleep(_RETRY_SECONDS)

    def _on_node(self, node: Json, exists: bool) -> None:
        name = node["metadata"]["name"]
        if not (exists and is_responsive(node)):
            self._responsive.pop(name, None)
        elif self._responsive.get(name) != crash_seconds(node):
            self._responsive[name] = crash_seconds(node)
            for uid, pod in self._pods.items():
                if pod.manifest["spec"]["nodeName"] == name:
                    self._schedule(uid, 0)

    def _on_pod(self, manifest: Json, exists: bool) -> None:
        uid = manifest["metadata"]["uid"]
        if not exists:
            self._pods.pop(uid, None)
            return
        if uid not in self._pods:
            self._pods[uid] = Pod(manifest, next(self._serials))
        now = time.monotonic()
        self._pods[uid].observe(manifest, now)
        self._schedule(uid, now)

    def _schedule(self, uid: str, due: float) -> None:
        if uid not in self._due or due < self._due[uid]:
            self._due[uid] = due
            heapq.heappush(self._heap, (due, uid))
            self._changed.notify()

    def _take(self) -> tuple[Json, Step]:
        """Blocks until some pod's next step is due."""
        with self._changed:
            while True:
                now = time.monotonic()
                if not self._heap or self._heap[0][0] > now:
                    self._changed.wait(min(self._heap[0][0] - now, 60) if self._heap else None)
                    continue
                due, uid = heapq.heappop(self._heap)
                if self._due.get(uid) != due:
                    continue
                del self._due[uid]
                pod = self._pods.get(uid)
                if pod is None or pod.manifest["spec"]["nodeName"] not in self._responsive:
                    continue
                step = pod.next_step(self._responsive[pod.manifest["spec"]["nodeName"]])
                if step is None:
                    continue
                if step.due <= now:
                    # Another writer takes over the wait for the next deadline.
                    self._changed.notify()
                    return pod.manifest, step
                self._schedule(uid, step.due)

    def _write_forever(self) -> None:
        while True:
            manifest, step = self._take()
            metadata = manifest["metadata"]
            path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
            try:
                if step.status is None:
                    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                    self._api.request("DELETE", path, options)
                else:
                    self._api.request("PUT", f"{path}/status", {**manifest, "status": step.status})
            except ApiError as error:
                # A conflict or a missing pod means that the watch is about to bring news.
                if error.status not in (404, 409):
                    say(str(error))
                    with self._changed:
                        self._schedule(metadata["uid"], time.monotonic() + _RETRY_SECONDS)


def _crash(failure: threading.ExceptHookArgs) -> None:
    """Takes the process down with any thread, rather than leave pods silently stuck."""
    traceback.print_exception(failure.exc_type, failure.exc_value, failure.exc_traceback)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = _crash
    Kubelet(Api(Access.read(Path(sys.argv[1])))).run()
