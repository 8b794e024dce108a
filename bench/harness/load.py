"""Runs bench_load against a proxy, and takes the proxy's CPU time for each unit of work."""
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from .figures import Failure
from .peers import DENIED_HOST, HOST, ORIGIN_PORTS, Peer, basic
from .system import LOAD_CORE, PROGRAMS, cpu_seconds, spawn

TURN_SECONDS = 0.05
SETTLE_SECONDS = 0.15  # for closes and log writes to finish
origin_ports = iter(ORIGIN_PORTS)


class Load:
    """Clients with an origin of their own. Without a peer, they talk to it directly."""

    def __init__(self, peer: Peer | None, workload: str, clients: int, passwords: list[str] | None = None) -> None:
        self.port = next(origin_ports)
        self.authority = f"{DENIED_HOST if workload == 'deny' else HOST}:{self.port}"
        credentials = Path(f"credentials-{self.port}")
        credentials.write_text("\n".join(map(basic, passwords or [peer.password if peer else ""])))
        # The relay cannot read requests, so it carries them in a tunnel that is kept.
        plain = peer is None or (workload == "http" and peer.filters)
        job = [clients, peer.port if peer else self.port, self.authority, credentials]
        command = [PROGRAMS / "bench_load", workload, *job, "plain" if plain else "tunnel"]
        if peer and workload == "inspect":
            command = [sys.executable, "-m", f"{__package__}.tls_load", *job, peer.folder / "ca.pem"]
        self.process = spawn(LOAD_CORE, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.receive()

    def send(self, command: str) -> None:
        print(command, file=self.process.stdin, flush=True)

    def receive(self) -> dict[str, float]:
        if not (line := self.process.stdout and self.process.stdout.readline()):
            raise Failure("the load generator failed")
        answer: dict[str, float] = json.loads(line)
        return answer

    def do(self, command: str) -> dict[str, float]:
        self.send(command)
        return self.receive()

    def warm_up(self, command: str = "run 0.15") -> None:
        self.do(command)
        self.do("report")

    def give_way(self) -> None:
        """Lets any other process on its core go first, so that another generator's latencies are the proxy's doing."""
        os.sched_setscheduler(self.process.pid, os.SCHED_IDLE, os.sched_param(0))

    def stop(self) -> None:
        self.process.communicate()


def take_turns(loads: list[Load], command: str, seconds: float) -> list[dict[str, float]]:
    """A virtual machine's speed changes from one second to the next; in short turns, all see the same machine."""
    for load in loads * round(seconds / TURN_SECONDS):
        load.do(f"{command} {TURN_SECONDS}")
    return [load.do("report") for load in loads]


def cpu_costs(pairs: list[tuple[Peer, Load]], seconds: float) -> list[tuple[float, float]]:
    """For each proxy, the CPU seconds of one unit, and the units done."""
    def sample() -> list[float]:
        time.sleep(SETTLE_SECONDS)
        return [cpu_seconds(peer.pids()) for peer, _ in pairs]

    before = sample()
    reports = take_turns([load for _, load in pairs], "run", seconds)
    return [((end - start) / report["units"], report["units"])
            for start, end, report in zip(before, sample(), reports)]
