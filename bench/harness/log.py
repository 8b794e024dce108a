"""Verifying, proving from and restarting on a large audit log."""
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .figures import Figure, Scale
from .growth import time_to_first_request
from .peers import Hallpass
from .system import HALLPASS, PROGRAMS, memory_kib, run

SAME_MEMORY = 1.2


def timed(*arguments: object) -> tuple[float, float, str]:
    """Runs hallpass, and returns its seconds, peak MiB and output."""
    # A child of this process would start with this process's peak.
    start = time.monotonic()
    output = run("time", "--format=%M", "--output=peak", HALLPASS, *arguments)
    return time.monotonic() - start, int(Path("peak").read_text()) / 1024, output


class GeneratedLog:
    def __init__(self, records: int) -> None:
        self.peer = Hallpass()
        self.peer.state.mkdir(0o700)
        self.decisions = run(PROGRAMS / "bench_make_log", self.peer.state, records).split()
        self.peak_mib: dict[str, float] = {}

    def forget_cache(self) -> None:
        for file in filter(Path.is_file, self.peer.state.rglob("*")):
            with open(file) as opened:
                os.fsync(opened)
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def note_peak(self, step: str, mib: float) -> None:
        self.peak_mib[step] = max(mib, self.peak_mib.get(step, 0))

    def verify(self) -> float:
        seconds, mib, _ = timed("audit", "verify", "--state-dir", self.peer.state)
        self.note_peak("verifying", mib)
        return seconds

    def receipts(self) -> Iterator[float]:
        key = run(HALLPASS, "audit", "key", "--state-dir", self.peer.state).strip()
        for quarter in range(5):
            self.forget_cache()
            decision = self.decisions[(len(self.decisions) - 1) * quarter // 4]
            seconds, mib, receipt = timed("audit", "prove", "--state-dir", self.peer.state, decision)
            self.note_peak("a receipt", mib)
            Path("receipt").write_text(receipt)
            run(HALLPASS, "receipt", "verify", "receipt", "--key", key)
            yield seconds

    def restarts(self) -> Iterator[float]:
        """The first follows a clean stop, and the others a kill."""
        for _ in range(3):
            self.forget_cache()
            seconds = time_to_first_request(self.peer)
            self.note_peak("a restart", memory_kib(self.peer.process.pid, "status", "VmHWM") / 1024)
            self.peer.process.kill()
            self.peer.process.wait()
            yield seconds

    def measure(self) -> tuple[float, list[float], list[float]]:
        return self.verify(), [1e3 * each for each in self.receipts()], [1e3 * each for each in self.restarts()]


def large_log(scale: Scale) -> Iterator[Figure]:
    small = GeneratedLog(scale.records // 10)
    small.measure()
    large = GeneratedLog(scale.records)
    size = sum(file.stat().st_size for file in large.peer.log_files())
    verifying, receipts, restarts = large.measure()
    yield Figure("log", f"Size of a log of {scale.records:,} records", size / 2**30, "GiB")
    yield Figure("log", "Records verified", scale.records / verifying, "a second", at_least=500_000)
    yield Figure("log", "A receipt, the slowest of five", max(receipts), "ms", at_most=1000, samples=receipts)
    yield Figure("log", "Restart to first request, the slowest of three", max(restarts), "ms", at_most=1000,
                 samples=restarts)
    for step, mib in large.peak_mib.items():
        yield Figure("log", f"Peak memory for {step}", mib, "MiB")
        yield Figure("log", f"Peak memory for {step}, against a tenth of the log", mib / small.peak_mib[step], "×",
                     at_most=SAME_MEMORY)
