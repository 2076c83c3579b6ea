"""Runs ruff, mypy and shellcheck on every Python and shell file that git does not ignore."""

from __future__ import annotations

import argparse
import re
import subprocess

from . import imports, tools
from .console import say
from .paths import REPO
from .processes import output_of


def _sources(suffix: str, interpreter: bytes) -> list[str]:
    listing = output_of(
        ["git", "-C", REPO, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    )

    def matches(name: str) -> bool:
        with (REPO / name).open("rb") as file:
            shebang = re.match(rb"#!.*\b" + interpreter + rb"\b", file.readline(200))
        return name.endswith(suffix) or shebang is not None

    names = sorted(set(listing.split("\0")))
    return [name for name in names if (REPO / name).is_file() and matches(name)]


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    tools.fetch("lint")
    python = _sources(".py", rb"python3?")
    shell = _sources(".sh", rb"(ba|da)?sh")
    checks = [
        ("ruff check --quiet", python),
        ("ruff format --check --quiet", python),
        ("mypy --strict --no-error-summary", python),
        ("shellcheck", shell),
    ]
    failed = []
    for check, files in checks:
        program, *flags = check.split()
        if files and subprocess.call([tools.LINTERS.bin / program, *flags, *files], cwd=REPO):
            failed.append(check)
    if imports.main():
        failed.append("circles of imports")
    if failed:
        say(f"failed: {'; '.join(failed)}")
        return 1
    say(f"{len(python)} Python and {len(shell)} shell files are clean")
    return 0
