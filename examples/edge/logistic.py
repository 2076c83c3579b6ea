"""A logistic regression on lines of `X Y LABEL`, and a worker's way of reporting.

It needs only Python, so it runs in any image that has that.
"""

from __future__ import annotations

import json
import math
import os
import time
import urllib.request
from pathlib import Path
from typing import Any

Weights = list[float]
Sample = tuple[list[float], int]

REPORT_TRIES = 5
RETRY_SECONDS = 3


def path(variable: str) -> Path:
    return Path(os.environ[variable])


def read_samples(file: Path) -> list[Sample]:
    rows = [line.split() for line in file.read_text().splitlines() if line.strip()]
    return [([float(x), float(y), 1.0], int(label)) for x, y, label in rows]


def load(file: Path) -> Weights:
    return [float(weight) for weight in json.loads(file.read_text())]


def save(weights: Weights, file: Path) -> dict[str, Any]:
    """Returns the result to report, with the file's path on the node."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(weights))
    url = str(file).removeprefix(os.environ["DATA_PATH_PREFIX"])
    return {"format": file.suffix[1:], "url": url}


def predict(weights: Weights, inputs: list[float]) -> float:
    return 0.5 + 0.5 * math.tanh(sum(w * x for w, x in zip(weights, inputs)) / 2)


def fit(weights: Weights, samples: list[Sample], epochs: int = 20) -> Weights:
    for inputs, label in samples * epochs:
        error = label - predict(weights, inputs)
        weights = [w + 0.1 * error * x for w, x in zip(weights, inputs)]
    return weights


def accuracy(weights: Weights, samples: list[Sample]) -> float:
    hits = sum((predict(weights, inputs) > 0.5) == label for inputs, label in samples)
    return hits / len(samples)


def loss(weights: Weights, samples: list[Sample]) -> float:
    errors = [(predict(weights, inputs) - label) ** 2 for inputs, label in samples]
    return round(sum(errors) / len(errors), 6)


def pause(seconds: float) -> None:
    """A TIME_SCALE below 1 shortens every wait."""
    time.sleep(seconds * float(os.environ.get("TIME_SCALE", 1)))


def report(owner_kind: str, kind: str, status: str, **more: object) -> None:
    env = os.environ
    job = {"namespace": env["NAMESPACE"], "ownerName": env["JOB_NAME"], "ownerKind": owner_kind}
    body = {"name": env["WORKER_NAME"], **job, "kind": kind, "status": status, **more}
    # As in Sedna's SDK, a report that nobody takes does not fail the worker.
    try_post(f"{env['LC_SERVER']}/sedna/workers/{env['WORKER_NAME']}/info", body, REPORT_TRIES)


def post(url: str, body: object, timeout: float | None) -> Any:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=timeout) as answer:
        return json.load(answer)


def try_post(url: str, body: object, tries: int) -> bool:
    """Says whether one of the tries was answered."""
    for _ in range(tries):
        try:
            post(url, body, timeout=30)
        except OSError as error:
            print(f"{url}: {error}", flush=True)
            pause(RETRY_SECONDS)
        else:
            return True
    return False
