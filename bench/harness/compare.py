"""hallpass beside Squid, Traffic Server and a bare relay."""
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .figures import Failure, Figure, Scale
from .inspection import BumpingSquid, InspectingHallpass
from .load import SETTLE_SECONDS, Load, cpu_costs, take_turns
from .peers import Hallpass, Peer, Relay, Squid, TrafficServer
from .system import proportional_kib

FILTERS = (Hallpass, Squid, TrafficServer)
IDLE_TUNNELS = 5000


@dataclass(frozen=True)
class Work:
    title: str
    workload: str
    clients: int
    unit: str
    per_cpu_second: float  # turns the CPU seconds for one of the generator's units into `unit`
    times_cheaper: float
    logged: bool = True
    peers: tuple[type[Peer], ...] = (*FILTERS, Relay)  # hallpass first


WORKS = (
    Work("New tunnel", "connect", 64, "µs", 1e6, 1.25),
    Work("Plain request, kept alive", "http", 64, "µs", 1e6, 1.7),
    Work("Bulk transfer", "bulk", 4, "ms/GiB", 32e3, 2.5, logged=False),
    Work("Streamed message", "stream", 256, "µs", 1e6 / 2, 1.2, logged=False),
    Work("Denial", "deny", 64, "µs", 1e6, 1.1, peers=FILTERS),
    Work("Inspected request", "inspect", 64, "µs", 1e6, 2, peers=(InspectingHallpass, BumpingSquid)),
)


def started(kinds: tuple[type[Peer], ...]) -> list[Peer]:
    peers = [kind() for kind in kinds]
    for peer in peers:
        peer.start()
    return peers


def loaded(peer: Peer, workload: str, clients: int) -> Load:
    load = Load(peer, workload, clients)
    if peer.filters:
        peer.check_filter(load.port)
    peer.pin()
    return load


def check_log(peer: Peer, units: float) -> None:
    lines = sum(file.read_bytes().count(b"\n") for file in peer.log_files())
    if lines < 0.9 * units:  # The rest may be in its buffers.
        raise Failure(f"{peer.name} logged {lines} lines for {units:.0f} requests")


def cost(work: Work, scale: Scale) -> Iterator[Figure]:
    pairs = [(peer, loaded(peer, work.workload, work.clients)) for peer in started(work.peers)]
    for _, load in pairs:
        load.warm_up()
    repeats = [cpu_costs(pairs, scale.seconds) for _ in range(scale.repeats)]
    costs: dict[Peer, list[float]] = {}
    for index, (peer, _) in enumerate(pairs):
        if work.logged and peer.filters:
            check_log(peer, sum(repeat[index][1] for repeat in repeats))
        costs[peer] = [repeat[index][0] * work.per_cpu_second for repeat in repeats]
        yield Figure("cost", work.title, median(costs[peer]), work.unit, peer.name, samples=costs[peer])
    ours = costs.pop(pairs[0][0])
    ratios = [min(theirs[index] for peer, theirs in costs.items() if peer.filters) / own
              for index, own in enumerate(ours)]
    yield Figure("advantage", f"{work.title}: times cheaper than the better peer", median(ratios), "×",
                 at_least=work.times_cheaper, samples=ratios)


def idle_memory(_: Scale) -> Iterator[Figure]:
    for kind in (*FILTERS, Relay):
        peer, = started((kind,))
        load = loaded(peer, "stream", IDLE_TUNNELS)
        time.sleep(SETTLE_SECONDS)
        before = proportional_kib(peer.pids())
        load.do("once")
        time.sleep(SETTLE_SECONDS)
        kib = (proportional_kib(peer.pids()) - before) / IDLE_TUNNELS
        load.warm_up("once")  # The tunnels that were counted still work.
        load.stop()
        yield Figure("cost", "Memory of an idle tunnel", kib, "KiB", peer.name)
        if kind is Hallpass:
            yield Figure("advantage", "Memory of an idle tunnel", kib, "KiB", at_most=3)


def lone_request(scale: Scale) -> Iterator[Figure]:
    peers = started((*FILTERS, Relay))
    for workload, title in (("connect", "New tunnel and one round trip"), ("http", "Plain request, kept alive"),
                            ("stream", "Round trip in an open tunnel")):
        loads = [Load(None, workload, 1), *(loaded(peer, workload, 1) for peer in peers)]
        for load in loads:
            load.warm_up("pace 0.05")
        direct, *reports = take_turns(loads, "pace", scale.seconds / 2)
        for peer, report in zip(peers, reports):
            yield Figure("latency", title, (report["p50"] - direct["p50"]) * 1e6, "µs", peer.name)
