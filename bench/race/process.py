"""A child that answers in lines of JSON, and that never outlives the race or its deadline."""

import json
import os
import select
import subprocess
import tempfile
import time
from typing import Any

from work import CannotRun


class Process:
    def __init__(self, command: list[str], environment: dict[str, str], timeout: float) -> None:
        self.timeout = timeout
        self.unread = b""
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - close() closes it
        pipe = subprocess.PIPE
        self.child = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=self.log, bufsize=0
        )

    def last_words(self) -> str:
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").strip().splitlines()
        return " / ".join(lines[-2:])[-400:] or "it said nothing"

    def send(self, call: str, **arguments: Any) -> None:
        assert self.child.stdin
        try:
            self.child.stdin.write(json.dumps([call, arguments]).encode() + b"\n")
        except BrokenPipeError as error:
            raise CannotRun(f"it ended: {self.last_words()}") from error

    def receive(self) -> Any:
        assert self.child.stdout
        deadline = time.monotonic() + self.timeout
        while b"\n" not in self.unread:
            left = max(0, deadline - time.monotonic())
            if not select.select([self.child.stdout], [], [], left)[0]:
                raise CannotRun(f"no result within {self.timeout:g} s")
            more = os.read(self.child.stdout.fileno(), 1 << 16)
            if not more:
                raise CannotRun(f"it ended: {self.last_words()}")
            self.unread += more
        line, _, self.unread = self.unread.partition(b"\n")
        answer = json.loads(line)
        if "cannot_run" in answer:
            raise CannotRun(answer["cannot_run"])
        return answer

    def call(self, call: str, **arguments: Any) -> Any:
        self.send(call, **arguments)
        return self.receive()

    def close(self) -> None:
        """The end of its input asks it to leave, so that it can remove its shared memory."""
        assert self.child.stdin and self.child.stdout
        self.child.stdin.close()
        try:
            self.child.wait(1)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()
        self.child.stdout.close()
        self.log.close()
