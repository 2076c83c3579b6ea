"""Runs `bellows simulate -o json` with a release and with today's binary, under every policy, and
shows which of the release's figures differ. It fails if a baseline's do. Flags after `--` go to
both."""

from __future__ import annotations

import argparse
import json
import re
import sys
from pathlib import Path

from ..console import ScriptError, say
from ..launch import daemon_binary
from ..processes import output_of
from . import binaries


def _policies(binary: Path) -> list[str]:
    usage = " ".join(output_of([binary, "simulate", "-h"]).split())
    if not (found := re.search(r"--policy <.*?\[possible values: ([^]]*)\]", usage)):
        raise ScriptError("the release's help names no policies")
    return found[1].split(", ")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, usage="%(prog)s [--release COMMIT|BINARY] TRACE... [-- FLAG...]"
    )
    binaries.add_option(parser)
    parser.add_argument("traces", nargs="+", metavar="TRACE", help="a CSV file of jobs")
    words = [*sys.argv[1:], "--"]
    end = words.index("--")
    arguments, flags = parser.parse_args(words[:end]), words[end + 1 : -1]
    release, today = binaries.binary_of(arguments.release), daemon_binary("--release")

    runs = [(trace, policy) for trace in arguments.traces for policy in _policies(release)]
    different = 0
    for trace, policy in runs:
        command = ["simulate", "--trace", trace, "--policy", policy, "-o", "json", *flags]
        old, new = (json.loads(output_of([binary, *command])) for binary in (release, today))
        changes = [f"{key} {old[key]} -> {new.get(key)}" for key in old if old[key] != new.get(key)]
        print(f"{policy:<8} {trace}: {', '.join(changes) or 'same'}", flush=True)
        different += bool(changes and old["reimplementation"])
    say(f"{different} of the baselines' reports differ")
    return 1 if different else 0
