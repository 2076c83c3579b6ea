"""Runs `bellows simulate -o json` with a release and with today's binary, under every policy, and
fails unless the reports are the same byte for byte. Flags after `--` go to both."""

from __future__ import annotations

import argparse
import difflib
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
        old, new = (output_of([binary, *command]) for binary in (release, today))
        print(f"{'same' if old == new else 'DIFFERENT':<9} {policy:<8} {trace}", flush=True)
        lines = (report.splitlines(keepends=True) for report in (old, new))
        sys.stdout.writelines(difflib.unified_diff(next(lines), next(lines), "release", "today"))
        different += old != new
    say(f"{len(runs) - different} of {len(runs)} reports are the same")
    return 1 if different else 0
