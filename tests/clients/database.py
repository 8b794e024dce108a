"""A PostgreSQL server of a test's own, on 127.0.0.1:5432 of the tests' network namespace."""
import glob
import os
import shutil
import subprocess
from pathlib import Path

from lab import Lab

NOBODY = 65534
ADDRESS = "postgresql://hallpass@127.0.0.1/postgres"


def program(name: str) -> str:
    return max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))


class Database:
    """Runs until the test ends. With `tls` it has the lab's certificate, and takes no connection in the clear."""

    def __init__(self, lab: Lab, tls: bool = False) -> None:
        lab.folder.chmod(0o711)
        self.folder = self.own(lab.make("database"))
        self.control("initdb", "--no-sync", "--auth=trust", "--username=hallpass", "--locale=C", "--encoding=UTF8")
        data = self.folder / "data"
        if tls:
            for source, target in (("site.pem", "server.crt"), ("site.key", "server.key")):
                self.own(Path(shutil.copy(lab.folder / source, data / target))).chmod(0o600)
            (data / "postgresql.auto.conf").write_text("ssl = on\n")
            (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
        self.start()
        lab.addCleanup(self.stop)

    @staticmethod
    def own(path: Path) -> Path:
        if os.geteuid() == 0:
            shutil.chown(path, NOBODY, NOBODY)
        return path

    def control(self, name: str, *words: str) -> None:
        """PostgreSQL refuses to run as root."""
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []
        subprocess.run([*user, program(name), "-D", self.folder / "data", *words], check=True,
                       stdout=subprocess.DEVNULL, cwd="/")

    def start(self) -> None:
        self.control("pg_ctl", "-w", "-l", str(self.folder / "log"), "-o", "-F -h 127.0.0.1 -k ''", "start")

    def stop(self) -> None:
        self.control("pg_ctl", "-m", "immediate", "stop")
