"""Finds or builds the binary of a release."""

from __future__ import annotations

import argparse
import os
import subprocess
from pathlib import Path

from ..console import ScriptError, say
from ..paths import REPO
from ..processes import output_of

RECORDINGS = REPO / "tests" / "releases"


def latest() -> str:
    """The commit of the release that was recorded last."""
    return max(RECORDINGS.glob("*/time.txt"), key=Path.read_text).parent.name


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--release",
        default=latest(),
        metavar="COMMIT|BINARY",
        help="a commit to build, or the path of its binary (default: %(default)s)",
    )


def binary_of(release: str) -> Path:
    """Takes a path as it is. A commit is built under target/releases, where it is kept."""
    if Path(release).is_file():
        return Path(release).absolute()
    commit = output_of(["git", "-C", REPO, "rev-parse", "--verify", f"{release}^{{commit}}"])
    source = REPO / "target" / "releases" / commit.strip()
    binary = source / "target" / "release" / "bellows"
    if not binary.exists():
        say(f"building {release}")
        source.mkdir(parents=True, exist_ok=True)
        output_of(["git", "-C", REPO, "archive", "--output", source / "source.tar", source.name])
        output_of(["tar", "-xf", source / "source.tar", "-C", source])
        env = {**os.environ, "CARGO_TARGET_DIR": str(source / "target")}
        if subprocess.call(["cargo", "build", "--locked", "--release"], cwd=source, env=env):
            raise ScriptError(f"cargo could not build {release}")
    return binary
