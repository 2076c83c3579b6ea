"""Usage: python -m devcluster.releases.surface BINARY KUBECONFIG METRICS_ADDRESS

Prints what users of a binary can rely on: its commands and flags, the fields of the CRDs that its
daemon has installed, and that daemon's metrics. A line is a subject, a colon and its facts.
"""

from __future__ import annotations

import http.client
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from ..api import Access, Api, Json

Subjects = Iterator[tuple[str, Sequence[str]]]

# No help shows these, so each is tried. A later release adds its own here.
_HIDDEN = ("enroll", "transfer --turn 1 1")
_PADDLE_FLAGS = (
    *("kubeconfig", "master", "incluster", "autoclean", "max_load_desired", "restartlimit"),
    *("outter", "thread", "loglevel", "logtostderr", "alsologtostderr", "v", "vmodule"),
    *("stderrthreshold", "log_dir", "log_backtrace_at"),
)
_GROUPS = ("bellows.dev", "paddlepaddle.org", "sedna.io")


def describe(binary: Path, api: Api, metrics_address: str) -> str:
    subjects = [*_command(binary, []), *_unlisted(binary), *_crds(api), *_metrics(metrics_address)]
    return "".join(sorted(f"{' '.join([f'{name}:', *facts])}\n" for name, facts in subjects))


def _help(binary: Path, words: Sequence[str]) -> str | None:
    """None if the binary refuses these words."""
    result = subprocess.run(
        [binary, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, env={}
    )
    return result.stdout if result.returncode == 0 else None


def _listed(label: str, entry: str) -> list[str]:
    found = re.search(rf"\[{label}: ([^]]*)\]", entry)
    return found[1].split(", ") if found else []


def _command(binary: Path, words: Sequence[str]) -> Subjects:
    text, name = _help(binary, [*words, "-h"]) or "", " ".join(["bellows", *words])
    yield name, []
    position = 0
    for heading, section in re.findall(r"^(\S.*):\n((?: .*\n|\n(?= ))*)", text, re.M):
        # An entry begins within six columns. The lines that continue it are indented further.
        for entry in re.split(r"\n(?= {2,6}\S)", section):
            entry = " ".join(entry.split())
            if heading == "Commands":
                for word in {entry.split()[0], *_listed("alias(?:es)?", entry)} - {"help"}:
                    yield from _command(binary, [*words, word])
            elif flag := re.match(r"(?:(-\w),? ?)?(--[\w-]+)?(?<=\w)( ?\[?=?<[^>]*>)?", entry):
                value = flag[3] or ""
                forms = ["alone"] * ("[" in value or not value) + ["value"] * bool(value)
                for spelling in filter(None, [flag[1], flag[2], *_listed("alias(?:es)?", entry)]):
                    yield f"{name} {spelling}", [*forms, *_settings(entry)]
            elif entry:
                position += 1
                yield f"{name} ARGUMENT{position}", _settings(entry)


def _settings(entry: str) -> list[str]:
    variables = re.findall(r"\[env: (\w+)", entry)
    # A description may tell of a default in words. A real one is one word, after the variable.
    defaults = re.findall(r"\[default: (\S+)\]", entry.rpartition("[env: ")[2])
    return [
        *(f"env={variable}" for variable in variables),
        *(f"default={default}" for default in defaults),
        *(f"={value}" for value in _listed("possible values", entry)),
    ]


def _unlisted(binary: Path) -> Subjects:
    for line in _HIDDEN:
        if _help(binary, [*line.split(), "-h"]):
            yield f"bellows {line}", []
    for flag in _PADDLE_FLAGS:
        if _help(binary, [f"-{flag}=1", "-help"]):
            yield f"bellows -{flag}", []


def _crds(api: Api) -> Subjects:
    listing = api.request("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
    for spec in (crd["spec"] for crd in listing["items"] if crd["spec"]["group"] in _GROUPS):
        names = spec["names"]
        spellings = [names["plural"], *names.get("shortNames", []), *names.get("categories", [])]
        for version in (version for version in spec["versions"] if version["served"]):
            kind = f"{names['kind']}/{version['name']}"
            yield kind, [spec["group"], spec["scope"], *spellings, *version.get("subresources", {})]
            for name, field in version["schema"]["openAPIV3Schema"].get("properties", {}).items():
                yield from _field(f"{kind} {name}", field)


def _field(path: str, schema: Json) -> Subjects:
    facts = [schema["type"]] if "type" in schema else []
    if "default" in schema:
        facts.append(f"default={schema['default']}".replace(" ", ""))
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        facts.append("keeps-unknown-fields")
    yield path, [*facts, *(f"={value}" for value in schema.get("enum", []) if value is not None)]
    for name, field in schema.get("properties", {}).items():
        yield from _field(f"{path}.{name}", field)
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _field(path + suffix, schema[key])


def _metrics(address: str) -> Subjects:
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    labels: dict[str, set[str]] = {}
    for name, pairs in re.findall(r"^(\w+)(\{.*\})? ", text, re.M):
        labels.setdefault(name, set()).update(re.findall(r'(\w+)="', pairs))
    return ((f"metric {name}", sorted(names)) for name, names in labels.items())


if __name__ == "__main__":
    print(describe(Path(sys.argv[1]), Api(Access.read(Path(sys.argv[2]))), sys.argv[3]), end="")
