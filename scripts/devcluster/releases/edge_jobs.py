"""Brings Sedna's three kinds of job, and their node's agent, to the middle of a round."""

from __future__ import annotations

import http.client
import json
import time
from collections.abc import Sequence
from contextlib import closing

from ..api import LOOPBACK, Json
from ..console import ScriptError
from ..edge import SEDNA, logged_address
from ..paths import EXAMPLES
from .scene import Scene, is_running

FLAGS = ("--edge", "--edge-open", "--edge-address=127.0.0.1:0")
# The name that the tests give their first node.
NODE = "default-n1"

_HOT_UPDATE = "var/lib/sedna/model-hot-update/default/incrementallearningjob/points"


class EdgeNode:
    """An agent whose node is a folder. This plays the workers."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.root = scene, scene.supervisor.directory / "node"
        scene.add_node(NODE, "edge", 0)
        for model in ("initial", "served", "shared"):
            self._append(f"/srv/edge/models/{model}.json", "[0, 0, 0]")
        scene.until("the hub", lambda: scene.daemon.has_logged("hub at"))
        flags = [
            f"--hub={logged_address(scene.daemon, 'hub')}",
            f"--node={NODE}",
            f"--root={self.root}",
            f"--state={self.root / NODE}",
        ]
        command = [str(scene.binary), "agent", "--open", "--bind-port=0", "--interval=1s", *flags]
        self.agent = scene.supervisor.start("agent", command, env={})
        scene.supervisor.wait_for(self.agent, "the agent", lambda: self.agent.has_logged("API at"))

    def arrange(self) -> None:
        self._federated()
        self._lifelong()
        self._incremental()

    def leave_a_report_unsent(self) -> None:
        """Call this once the hub is gone."""
        self._report_model(self._trainer)

    def _federated(self) -> None:
        example = self._example("federated")
        for name in ("east", "west"):
            self._add_samples(name, range(10))
        running = self._scene.create_from_yaml(example)
        alone = example.rpartition("---\n")[2]
        complete = self._scene.create_from_yaml(alone.replace("name: sites", "name: complete"))
        for job in (complete, running):
            for number in (1, 2):
                for pod in self._workers(job, "train", 2):
                    info = {"currentRound": number, "updateTime": "T"}
                    results = [{"metrics": {"round": number}}]
                    self._report(pod, "train", results, status="running", ownerInfo=info)
            self._shows(job, "Round 2 reaches")
        for pod in [*self._workers(complete, "train", 2), *self._workers(complete, "aggregation")]:
            self._scene.exit(pod, 0)
        self._shows(complete, '"Complete"')

    def _lifelong(self) -> None:
        self._add_samples("tasks", range(250))
        job = self._scene.create_from_yaml(self._example("lifelong"))
        (trainer,) = self._workers(job, "train")
        self._report_model(trainer)
        self._scene.exit(trainer, 0)
        self._workers(job, "eval")

    def _incremental(self) -> None:
        scene = self._scene
        self._add_samples("points", range(250))
        job = scene.create_from_yaml(self._example("incremental"))
        (trainer,) = self._workers(job, "train")
        self._report_model(trainer)
        scene.exit(trainer, 0)
        (judge,) = self._workers(job, "eval")
        self._report(judge, "eval", [{"metrics": {"accuracy": score}} for score in (0.9, 0.5)])
        scene.exit(judge, 0)
        scene.until("the swap", (self.root / _HOT_UPDATE / "model_config.json").exists)
        self._report(self._workers(job, "inference")[0], "deploy", [])
        self._add_samples("points", range(250, 500))
        scene.shows(job, round=2)
        (self._trainer,) = self._workers(job, "train")

        # These wait in the agent's pool for the third round.
        self._add_samples("points", range(500, 600))
        dataset = f"{SEDNA}/datasets/points"
        scene.until(
            "the count", lambda: '"numberOfSamples": 600' in json.dumps(scene.api.find(dataset))
        )
        # Nothing shows when the job has taken them, which it does at the agent's next look.
        time.sleep(3)

    def _example(self, name: str) -> str:
        text = (EXAMPLES / "edge" / f"{name}.yaml").read_text()
        return text.replace("nodeName: n1", f"nodeName: {NODE}")

    def _append(self, path: str, text: str) -> None:
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as opened:
            opened.write(text)

    def _add_samples(self, dataset: str, numbers: range) -> None:
        self._append(f"/srv/edge/data/{dataset}.txt", "".join(f"{n}.jpg 1\n" for n in numbers))

    def _shows(self, job: Json, words: str) -> None:
        self._scene.until(words, lambda: words in json.dumps(self._scene.status(job)))

    def _workers(self, job: Json, task: str, count: int = 1) -> Sequence[Json]:
        prefix = f"{job['kind'].lower()}.sedna.io"
        selector = f"{prefix}/uid={job['metadata']['uid']},{prefix}/worker-type={task}"

        def running() -> Sequence[Json]:
            return list(filter(is_running, self._scene.list("default", "Pod", selector)))

        self._scene.until(f"{count} {task} pods", lambda: len(running()) == count)
        return running()

    def _report_model(self, trainer: Json) -> None:
        """A model's content is its own path."""
        variables = _variables(trainer)
        folder = variables.get("OUTPUT_URL") or variables["MODEL_URL"]
        url = f"{folder.removeprefix('/home/data')}/model"
        self._append(url, url)
        self._report(trainer, "train", [{"format": "json", "url": url}])

    def _report(self, pod: Json, kind: str, results: Sequence[Json], **more: object) -> None:
        worker, owner = _variables(pod)["WORKER_NAME"], pod["metadata"]["ownerReferences"][0]
        body = {
            "name": worker,
            "namespace": "default",
            "ownerName": owner["name"],
            "ownerKind": owner["kind"].lower().replace("federatedlearningjob", "default"),
            "kind": kind,
            "status": "completed",
            "results": results,
            **more,
        }
        port = int(logged_address(self.agent, "API").rpartition(":")[2])
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
            connection.request("POST", f"/sedna/workers/{worker}/info", json.dumps(body))
            if (answer := connection.getresponse()).status != 200:
                raise ScriptError(f"the agent refused a report: {answer.read().decode()}")


def _variables(pod: Json) -> dict[str, str]:
    return {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0]["env"]}
