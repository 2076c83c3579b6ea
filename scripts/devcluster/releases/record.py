"""Runs a release on a private cluster, and writes what it stored and what it accepts into
tests/releases/COMMIT. The cluster tests then hold every later version to that."""

from __future__ import annotations

import argparse
import json
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from ..api import Json
from ..console import say
from ..edge import logged_address
from ..processes import output_of
from . import edge_jobs, jobs, surface
from .binaries import RECORDINGS, binary_of
from .scene import Scene, private_scene

# In the order in which they are loaded, so that nothing comes before what it refers to.
_KINDS = (
    *("namespaces", "nodes", "persistentvolumes", "persistentvolumeclaims", "teams"),
    *("elasticjobs", "trainingjobs", "datasets", "models", "federatedlearningjobs"),
    *("incrementallearningjobs", "lifelonglearningjobs", "networkpolicies", "services", "pods"),
)
_EVERY_CLUSTER_HAS = ("default", "kubernetes", "kube-system", "kube-public", "kube-node-lease")
# Longer than the daemon's time between passes.
_QUIET_SECONDS = 5


def _stored(scene: Scene) -> list[Json]:
    listing = output_of([scene.facts["kubectl"], "get", ",".join(_KINDS), "-A", "-o", "json"])
    items = json.loads(listing)["items"]
    for item in items:
        del item["metadata"]["resourceVersion"]
    return [item for item in items if item["metadata"]["name"] not in _EVERY_CLUSTER_HAS]


def _wait_until_quiet(scene: Scene) -> None:
    def is_quiet() -> bool:
        before = _stored(scene)
        time.sleep(_QUIET_SECONDS)
        return _stored(scene) == before

    scene.until("the cluster to be quiet", is_quiet)


def _is_for_edge(item: Json) -> bool:
    owners = [item, *item["metadata"].get("ownerReferences", [])]
    is_sednas = any(owner["apiVersion"].startswith("sedna.io/") for owner in owners)
    return is_sednas or item["metadata"]["name"] == edge_jobs.NODE


def _write_objects(file: Path, items: Sequence[Json]) -> None:
    file.write_text("".join(json.dumps(item, separators=(",", ":")) + "\n" for item in items))


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the release's short commit, which names the folder")
    parser.add_argument("binary", nargs="?", help="its binary (default: build the commit)")
    arguments = parser.parse_args()
    binary, folder = binary_of(arguments.binary or arguments.commit), RECORDINGS / arguments.commit

    with private_scene() as scene:
        # This keeps the recorded pods short.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        scene.api.request("PATCH", account, {"automountServiceAccountToken": False})
        # The back-off keeps a restart under way for as long as the recording takes.
        scene.start_daemon(binary, [*edge_jobs.FLAGS, "--restart-backoff=5m"])
        node = edge_jobs.EdgeNode(scene)
        say("arranging the edge jobs")
        node.arrange()
        say("arranging the other jobs")
        jobs.arrange(scene)
        _wait_until_quiet(scene)
        accepted = surface.describe(binary, scene.api, logged_address(scene.daemon, "metrics"))
        scene.stop(scene.daemon)
        node.leave_a_report_unsent()
        scene.stop(node.agent)

        stored = _stored(scene)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "time.txt").write_text(time.strftime("%Y-%m-%dT%H:%M:%SZ\n", time.gmtime()))
        (folder / "surface.txt").write_text(accepted)
        _write_objects(folder / "jobs.jsonl", [item for item in stored if not _is_for_edge(item)])
        _write_objects(folder / "edge.jsonl", list(filter(_is_for_edge, stored)))
        with tarfile.open(folder / "edge-node.tar.gz", "w:gz") as archive:
            archive.add(node.root, ".", filter=_without_owner)
    say(f"recorded {len(stored)} objects in {folder}")
    return 0
