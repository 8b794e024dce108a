"""Makes a running server's calls on some of its files slow or fail, with strace's fault injection."""
import collections
import contextlib
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

WRITES, SYNCS = "write,writev,pwrite64,pwritev", "fsync,fdatasync"
OPENS, RENAMES = "openat", "?rename,?renameat,renameat2"


@contextlib.contextmanager
def injected(pid: int, calls: str, fault: str, files: Iterable[Path]) -> Iterator[None]:
    """`fault` is in strace's words, such as delay_enter=1s or error=EIO. A call that is delayed goes on at the end."""
    command = ["strace", "-f", "-o", "/dev/null", "-p", str(pid), *(f"--trace-path={file}" for file in files),
               "-e", f"trace={calls}", "-e", f"inject={calls}:{fault}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        try:
            assert tracer.stderr
            if b"attached" not in (said := tracer.stderr.readline()):
                raise RuntimeError(f"strace said {said!r}")
            yield
        finally:
            # Asked to leave, it would first sit out each delay.
            tracer.kill() if fault.startswith("delay") else tracer.terminate()


def unpaired(records: Iterable[dict[str, Any]]) -> list[str]:
    """The decisions that are not an allow followed by exactly one close."""
    stories: dict[str, list[str]] = collections.defaultdict(list)
    for record in records:
        if record["type"] == "close" or record.get("verdict") == "allow":
            stories[record.get("decision") or record["id"]].append(record["type"])
    return [f"{decision}: {story}" for decision, story in stories.items() if story != ["decision", "close"]]
