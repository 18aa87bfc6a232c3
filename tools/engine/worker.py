"""A process of tests/src/bin/cases.rs, which builds and runs one case after another."""

import json
import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import Any

REPLY = "reply: "


class Crash(Exception):
    """The process ended, or had to be ended, before it replied."""


class Worker:
    """The process starts with the first request, and again after `stop` or a crash."""

    def __init__(self, program: Path, seconds: float, cpu: bool) -> None:
        self.program, self.seconds, self.cpu = program, seconds, cpu
        self.process: subprocess.Popen[str] | None = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        process = self.process = self.process or subprocess.Popen(
            [self.program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        assert process.stdin and process.stdout
        printed: deque[str] = deque(maxlen=10)
        deadline = threading.Timer(self.seconds, process.kill)
        deadline.start()
        try:
            print(
                json.dumps(request | {"cpu": self.cpu}, default=str), file=process.stdin, flush=True
            )
            for line in process.stdout:
                if line.startswith(REPLY):
                    return json.loads(line.removeprefix(REPLY))
                printed.append(line)
        except BrokenPipeError:
            pass
        finally:
            deadline.cancel()
        self.stop()
        if process.returncode == -9:
            raise Crash(f"it was killed, for lack of memory or after {self.seconds:g} s")
        raise Crash(f"it ended with code {process.returncode}: {''.join(printed)}")

    def stop(self) -> None:
        if process := self.process:
            self.process = None
            try:
                process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
