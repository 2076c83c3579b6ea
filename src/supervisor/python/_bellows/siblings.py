"""Starts the rest of a pod's processes for a script that was started without a launcher.

They run the same command line, as Lightning's do. The first process answers for all: it fails if
one of them does, and does not end before them.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any, NoReturn

from . import START_ENVIRONMENT, START_FOLDER, group, say

_POLL_SECONDS = 0.1


def start(first_rank: int) -> None:
    if sys.argv[0] in ("", "-"):
        say("A script on standard input cannot be started once for each device. Put it in a file")
        raise SystemExit(1)
    command = [sys.executable, *_interpreter_arguments()]
    processes = []
    for local_rank in range(1, group.PROCESSES):
        variables = {
            **START_ENVIRONMENT,
            group.LAUNCHED: os.environ[group.LAUNCHED],
            "RANK": str(first_rank + local_rank),
            "LOCAL_RANK": str(local_rank),
        }
        processes.append(
            subprocess.Popen(command, env=variables, cwd=START_FOLDER, stdin=subprocess.DEVNULL)
        )
    _Siblings(processes).look_after()


def _interpreter_arguments() -> list[str]:
    if hasattr(sys, "orig_argv"):
        return list(sys.orig_argv[1:])
    with open("/proc/self/cmdline", "rb") as file:
        return [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]


class _Siblings:
    def __init__(self, processes: list[subprocess.Popen[bytes]]) -> None:
        self._processes = processes
        self._parent = os.getpid()
        self._exits_with_error = False
        self._is_exiting = threading.Event()

    def look_after(self) -> None:
        # An exit handler is not told the exit code.
        for owner in (sys, builtins):
            self._note_exit_code(owner)
        atexit.register(self._wait_at_exit)
        threading.Thread(target=self._watch, name="bellows-siblings", daemon=True).start()

    def _note_exit_code(self, owner: Any) -> None:
        original = getattr(owner, "exit", sys.exit)

        def noting_exit(code: Any = None) -> None:
            self._exits_with_error = code not in (None, 0)
            original(code)

        owner.exit = noting_exit

    def _watch(self) -> None:
        while not self._is_exiting.wait(_POLL_SECONDS):
            if self._first_failure():
                # A script that handles SIGTERM may be saving, after a stop that ended the sibling.
                is_saving = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
                if not self._is_exiting.wait(group.GRACE_SECONDS if is_saving else 0):
                    self._fail()

    def _wait_at_exit(self) -> None:
        if os.getpid() != self._parent:
            return
        self._is_exiting.set()
        if hasattr(sys, "last_value"):
            self._stop(signal.SIGTERM)
        elif self._exits_with_error:
            # They may be saving, or waiting for this process in a collective.
            self._stop(None)
        else:
            while self._running() and not self._first_failure():
                time.sleep(_POLL_SECONDS)
            if self._first_failure():
                self._fail()

    def _running(self) -> list[subprocess.Popen[bytes]]:
        return [process for process in self._processes if process.poll() is None]

    def _first_failure(self) -> tuple[int, int] | None:
        """A local rank, and its exit code as a shell would give it."""
        for local_rank, process in enumerate(self._processes, start=1):
            code = process.poll()
            if code:
                return local_rank, code if code > 0 else 128 - code
        return None

    def _stop(self, first_signal: int | None) -> None:
        if first_signal:
            for process in self._running():
                process.send_signal(first_signal)
        deadline = time.monotonic() + group.GRACE_SECONDS
        while self._running() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        for process in self._running():
            process.kill()

    def _fail(self) -> NoReturn:
        local_rank, code = self._first_failure() or (0, 1)
        say(f"The process of local rank {local_rank} exited with code {code}, so the others stop")
        self._stop(signal.SIGTERM)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(code)
