"""Federated averaging, with the habits of Sedna's SDK. Usage: federated.py aggregate|train

The aggregator runs EXIT_ROUND rounds, and takes SAVE_SECONDS to write the model.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import mean

from logistic import (
    Weights,
    accuracy,
    fit,
    load,
    loss,
    path,
    pause,
    post,
    read_samples,
    report,
    save,
    try_post,
)

CONNECT_TRIES = 15
SHUTDOWN_SECONDS = 15


class Rounds:
    """A round ends when every trainer has sent its weights."""

    def __init__(self, trainers: int, last: int) -> None:
        self._trainers, self._last, self._number = trainers, last, 0
        self._offers: dict[str, Weights] = {}
        self._changed = threading.Condition()
        self.average: Weights = []

    @property
    def are_over(self) -> bool:
        return self._number >= self._last

    def join(self, trainer: str, weights: Weights) -> tuple[Weights, bool]:
        """Returns the round's average, and whether it was the last round."""
        with self._changed:
            number, self._offers[trainer] = self._number, weights
            if len(self._offers) == self._trainers:
                self.average = [mean(column) for column in zip(*self._offers.values())]
                self._number, self._offers = number + 1, {}
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._number > number)
            return self.average, self.are_over


def aggregate() -> None:
    env = os.environ
    rounds = Rounds(int(env["PARTICIPANTS_COUNT"]), int(env.get("EXIT_ROUND", 3)))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            trainer, weights = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = rounds.join(trainer, weights) if weights else "welcome"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    address = (env.get("AGG_BIND_IP", ""), int(env["AGG_BIND_PORT"]))
    with ThreadingHTTPServer(address, Handler) as server:
        # So that closing it waits for the last answers.
        server.daemon_threads = False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print("listening on port", server.server_port, flush=True)
        while not rounds.are_over:
            pause(1)
        pause(SHUTDOWN_SECONDS)
        server.shutdown()
    pause(float(env.get("SAVE_SECONDS", 0)))
    save(rounds.average, path("MODEL_URL"))


def train() -> None:
    samples, weights = read_samples(path("TRAIN_DATASET_URL")), load(path("MODEL_URL"))
    name = os.environ["WORKER_NAME"]
    aggregator = f"http://{os.environ['AGG_IP']}:{os.environ['AGG_PORT']}/"
    if not try_post(aggregator, [name, None], CONNECT_TRIES):
        raise SystemExit(f"{aggregator} does not answer")
    # A lost connection ends the process, and the next one counts from 1 again.
    number, is_last = 0, False
    while not is_last:
        weights, is_last = post(aggregator, [name, fit(weights, samples, epochs=2)], timeout=None)
        number += 1
        metrics = {"accuracy": accuracy(weights, samples), "loss": loss(weights, samples)}
        print(f"round {number}: {json.dumps(metrics)}", flush=True)
        # Sedna's SDK calls a federated job "default".
        report(
            "default",
            "train",
            "completed" if is_last else "running",
            results=[{"metrics": metrics}],
            ownerInfo={"currentRound": number, "updateTime": time.strftime("%F %T")},
        )


if __name__ == "__main__":
    {"aggregate": aggregate, "train": train}[sys.argv[1]]()
