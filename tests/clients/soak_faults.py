"""The soak's server, and each fault that it is put through."""
import contextlib
import glob
import os
import random
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from bad_disk import RENAMES, SYNCS, WRITES, injected
from lab import PROGRAM
from network import call
from soak_load import PROXY
from soak_world import FickleDns

DESCRIPTORS = 400
ROOMY = "size=4g"


class Victim:
    def __init__(self, folder: Path, env: dict[str, str], dns: FickleDns) -> None:
        self.state, self.clock, self.messages = folder / "state", folder / "clock", folder / "servers.log"
        self.dns = dns
        self.offset = 0
        self.clock.write_text("+0\n")
        self.env = {**env, "LD_PRELOAD": glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0],
                    "FAKETIME_TIMESTAMP_FILE": str(self.clock), "FAKETIME_CACHE_DURATION": "1", "NO_FAKE_STAT": "1",
                    "FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0",
                    "ASAN_OPTIONS": "verify_asan_link_order=0:quarantine_size_mb=8", "TSAN_OPTIONS": "halt_on_error=1"}
        for disk in (self.state, self.state / "audit"):
            disk.mkdir()
            call("mount", "-t", "tmpfs", "-o", f"mode=700,{ROOMY}", "tmpfs", disk)
        self.start()

    def start(self) -> None:
        with open(self.messages, "ab") as log:
            self.process = subprocess.Popen(["prlimit", f"--nofile={DESCRIPTORS}", PROGRAM, "serve"], env=self.env,
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        call("umount", "--recursive", self.state)

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def faults(self) -> list[Callable[[random.Random], None]]:
        """Those that leave the process alive. Each is over when it returns."""
        return [self.full_log, self.full_store, self.slow_log, self.slow_store, self.failing_log, self.silent_dns,
                self.crowd, self.no_descriptors, self.reload, self.clock_step]

    def kill(self, dice: random.Random) -> None:
        self.process.kill()
        self.process.wait()
        self.start()

    def kill_on_a_full_disk(self, dice: random.Random) -> None:
        self.fill(dice.choice([self.state, self.state / "audit"]), dice, then=self.process.kill)
        self.kill(dice)

    def kill_on_a_slow_disk(self, dice: random.Random) -> None:
        files = dice.choice([self.log_files, self.store_files])()
        with injected(self.process.pid, dice.choice([WRITES, SYNCS]), "delay_enter=2s", files):
            time.sleep(dice.uniform(0.3, 1))
            self.process.kill()
        self.kill(dice)

    def log_files(self) -> list[Path]:
        log = self.state / "audit"
        return [max(log.glob("*.jsonl")), *(log / name for name in ("checkpoint.new", "leaves", "unfinished"))]

    def store_files(self) -> list[Path]:
        return [self.state / "grants.db", self.state / "grants.db-wal"]

    def trouble(self, files: list[Path], calls: str, fault: str, dice: random.Random) -> None:
        with injected(self.process.pid, calls, fault, files):
            time.sleep(dice.uniform(0.3, 1))

    def slow_log(self, dice: random.Random) -> None:
        calls = dice.choice([WRITES, SYNCS, f"{WRITES},{SYNCS},{RENAMES}"])
        self.trouble(self.log_files(), calls, f"delay_enter={dice.choice([20, 200, 2000])}ms", dice)

    def slow_store(self, dice: random.Random) -> None:
        self.trouble(self.store_files(), f"{WRITES},{SYNCS}", f"delay_enter={dice.choice([20, 200, 2000])}ms", dice)

    def failing_log(self, dice: random.Random) -> None:
        self.trouble(self.log_files(), dice.choice([WRITES, SYNCS, RENAMES]), "error=EIO", dice)

    def fill(self, disk: Path, dice: random.Random, then: Callable[[], None] = lambda: None) -> None:
        usage = os.statvfs(disk)
        call("mount", "-o", f"remount,size={(usage.f_blocks - usage.f_bfree) * usage.f_frsize + 2**23}", disk)
        with open(disk / "filler", "wb", buffering=0) as filler:
            # Whatever the server frees is taken too.
            until = time.monotonic() + dice.uniform(0.3, 1)
            while time.monotonic() < until:
                try:
                    filler.write(bytes(1 << 16))
                except OSError:
                    time.sleep(0.01)
        then()
        (disk / "filler").unlink()
        call("mount", "-o", f"remount,{ROOMY}", disk)

    def full_log(self, dice: random.Random) -> None:
        self.fill(self.state / "audit", dice)

    def full_store(self, dice: random.Random) -> None:
        self.fill(self.state, dice)

    def silent_dns(self, dice: random.Random) -> None:
        self.dns.silent = True
        time.sleep(dice.uniform(0.2, 0.8))
        self.dns.silent = False

    def crowd(self, dice: random.Random) -> None:
        with contextlib.ExitStack() as held, contextlib.suppress(OSError):
            for _ in range(DESCRIPTORS + 50):
                held.enter_context(socket.create_connection(PROXY, timeout=5)).sendall(b"CONNECT ")
            time.sleep(dice.uniform(0.1, 0.5))

    def no_descriptors(self, dice: random.Random) -> None:
        """As when the whole machine has run out: no reserve helps."""
        resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE, (3, DESCRIPTORS))
        time.sleep(dice.uniform(0.2, 0.8))
        resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))

    def reload(self, dice: random.Random) -> None:
        self.process.send_signal(signal.SIGHUP)

    def clock_step(self, dice: random.Random) -> None:
        self.offset = dice.choice([-3600, -20, 20, 60]) + max(self.offset, 0)
        self.clock.with_suffix(".new").write_text(f"{self.offset:+}\n")
        self.clock.with_suffix(".new").replace(self.clock)
