"""Starting processes on a core, and reading what they use."""
import array
import contextlib
import fcntl
import os
import subprocess
import termios
import time
from pathlib import Path
from typing import Any

from .figures import Failure

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build" / "bench"
HALLPASS = Path(os.environ.get("HALLPASS_BIN", ROOT / "build" / "hallpass"))
CORES = os.sched_getaffinity(0)
PROXY_CORE, LOAD_CORE = {min(CORES)}, {max(CORES)}
TICKS = os.sysconf("SC_CLK_TCK")


def spawn(cores: set[int], command: list[object], **options: Any) -> "subprocess.Popen[str]":
    # The child inherits the cores; taskset would add its own start to the time that a start takes.
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        return subprocess.Popen([str(word) for word in command], text=True, **options)
    finally:
        os.sched_setaffinity(0, own)


def run(*command: object) -> str:
    process = spawn(CORES, list(command), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = process.communicate()
    if process.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed: {output[-1000:]}{errors[-1000:]}")
    return output


def await_listener(process: "subprocess.Popen[str]", port: int) -> None:
    deadline = time.monotonic() + 15
    while not run("ss", "-Hltn", f"sport = :{port}"):
        if process.poll() is not None or time.monotonic() > deadline:
            raise Failure(f"{process.args!r} did not start listening")
        time.sleep(0.02)


def stat_fields(pid: int) -> list[str]:
    """From the state on, as in proc(5)."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    parents = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parents[int(entry)] = int(stat_fields(int(entry))[1])
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


def pin(pids: list[int], cores: set[int]) -> None:
    for pid in pids:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)


def cpu_seconds(pids: list[int]) -> float:
    """User and system time of all threads, from the clock that clock_getcpuclockid names, plus reaped children's."""
    reaped = sum(int(field) for pid in pids for field in stat_fields(pid)[13:15])
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids) + reaped / TICKS


def memory_kib(pid: int, file: str, field: str) -> int:
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])


def proportional_kib(pids: list[int]) -> int:
    return sum(memory_kib(pid, "smaps_rollup", "Pss") for pid in pids)


def piped_kib(pid: int) -> float:
    """What waits in the pipes of a process, which its resident size leaves out."""
    pipes = {target: link for link in Path(f"/proc/{pid}/fd").iterdir()
             if (target := os.readlink(link)).startswith("pipe:")}
    total = 0
    for link in pipes.values():
        fd, waiting = os.open(link, os.O_RDONLY | os.O_NONBLOCK), array.array("i", [0])
        fcntl.ioctl(fd, termios.FIONREAD, waiting)
        os.close(fd)
        total += waiting[0]
    return total / 1024
