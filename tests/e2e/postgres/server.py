"""A real PostgreSQL, run by tests/support/postgres-server."""

import itertools
import subprocess
from pathlib import Path

PASSWORD = "hunter2"


class Server:
    def __init__(self, *settings: str) -> None:
        command = [str(Path(__file__).parents[2] / "support/postgres-server"), *settings]
        self._script = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.port, self.folder = self._line().split(" ", 1)
        self._databases = itertools.count()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self._script.communicate()

    def _line(self) -> str:
        if not (self._script.stdout and (line := self._script.stdout.readline())):
            raise RuntimeError("tests/support/postgres-server has ended")
        return line.removesuffix("\n")

    def order(self, *words: str) -> str:
        """One of the script's commands. Gives what it printed."""
        print(*words, file=self._script.stdin, flush=True)
        printed = []
        while (line := self._line()) != "ok":
            if line == "failed":
                raise RuntimeError(f"`{' '.join(words)}` failed")
            printed.append(line)
        return "\n".join(printed)

    def new_database(self) -> str:
        self.order("sql postgres CREATE DATABASE", name := f"test{next(self._databases)}")
        return name

    def url(self, database: str = "postgres") -> str:
        return f"postgres://ledger:{PASSWORD}@127.0.0.1:{self.port}/{database}"
