"""A PostgreSQL for the measurements of a fleet."""
import glob
import shutil
import subprocess
import time
from pathlib import Path

from .figures import Failure
from .system import LOAD_CORE, run, spawn

NOBODY = 65534
ADDRESS = "postgresql://hallpass@127.0.0.1/postgres"


class Database:
    """PostgreSQL with its default settings, so every commit is synced. It runs on the load's core."""

    def __init__(self, *options: str) -> None:
        self.programs = Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
        folder = Path("database").resolve()
        folder.mkdir()
        shutil.chown(folder, NOBODY, NOBODY)
        as_nobody: list[object] = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        run(*as_nobody, self.programs / "initdb", "-D", folder / "data", "--auth=trust", "--username=hallpass",
            "--locale=C", "--encoding=UTF8")
        with open(folder / "output", "w") as output:
            self.process = spawn(LOAD_CORE, [*as_nobody, self.programs / "postgres", "-D", folder / "data", "-h",
                                             "127.0.0.1", "-k", "", *options],
                                 stdin=subprocess.DEVNULL, stderr=output)
        deadline = time.monotonic() + 30
        while "ready to accept connections" not in (folder / "output").read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure("PostgreSQL did not start")
            time.sleep(0.02)

    def sql(self, query: str) -> str:
        return run(self.programs / "psql", "-XAt", "-c", query, ADDRESS)

    def number(self, query: str) -> int:
        return int(self.sql(query))
