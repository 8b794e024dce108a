"""Runs one measurement in network, mount and PID namespaces of its own: only loopback exists, and nothing is left."""
import dataclasses
import functools
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import compare, fleet, growth, inputs, inspection, log, micro, shipping
from .figures import FULL, QUICK, Failure, Figure, Scale
from .peers import DENIED_HOST, HOST
from .system import LOAD_CORE, await_listener, run, spawn

PARTS: dict[str, list[Callable[[Scale], Iterator[Figure]]]] = {
    "micro": [micro.steps],
    "compare": [*(functools.partial(compare.cost, work) for work in compare.WORKS), compare.idle_memory,
                compare.lone_request],
    "growth": [growth.many_grants, growth.many_rules, growth.revocation, growth.stream_beside_download,
               growth.slow_readers, growth.fresh_start, inputs.tenfold],
    "body": [inspection.large_body],
    "log": [log.large_log],
    "fleet": [fleet.revocation, fleet.start, fleet.capacity],
    "shipping": [shipping.backlog],
}
SYSCTLS = {
    # With one origin address, TIME_WAIT would make new tunnels measure the kernel's search for a free port.
    "tcp_max_tw_buckets": "0",
    # BBR paces with timers, which on loopback cost more than relaying does.
    "tcp_congestion_control": "reno",
}


def measure(part: str, index: int, quick: bool) -> list[Figure]:
    with tempfile.TemporaryDirectory(prefix="hallpass-bench-") as folder:
        done = subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child",
                               sys.executable, "-m", __name__, part, str(index), "quick" if quick else "full"],
                              cwd=folder, stdout=subprocess.PIPE, timeout=600)
        if done.returncode != 0:
            said = "".join(output.read_text(errors="replace")[-500:] for output in Path(folder).glob("*/output"))
            raise Failure(f"measurement {index + 1} of {part} failed\n{said}")
    return [Figure(**fields) for fields in json.loads(done.stdout)]


def furnish() -> None:
    """Brings up loopback and a DNS server that knows two names."""
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise Failure("this is not a namespace of its own; use bench/run")
    os.sched_setaffinity(0, LOAD_CORE)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Squid reads its files as another user.
    os.umask(0o022)
    Path().chmod(0o755)
    run("ip", "link", "set", "lo", "up")
    for path in ("/dev/shm", "/run"):
        run("mount", "-n", "-t", "tmpfs", "tmpfs", path)
    for name, value in SYSCTLS.items():
        Path("/proc/sys/net/ipv4", name).write_text(value)
    await_listener(spawn(LOAD_CORE, [
        "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--pid-file=",
        "--listen-address=127.0.0.1", "--bind-interfaces", "--local=/test/", "--local-ttl=300",
        f"--host-record={HOST},127.0.0.1", f"--host-record={DENIED_HOST},127.0.0.1",
        f"--log-facility={Path('dnsmasq.log').resolve()}"]), 53)


def main(part: str, index: str, scale: str) -> None:
    furnish()
    figures = PARTS[part][int(index)](QUICK if scale == "quick" else FULL)
    print(json.dumps([dataclasses.asdict(figure) for figure in figures]))


if __name__ == "__main__":
    main(*sys.argv[1:])
