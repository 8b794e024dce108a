"""What becomes of the running program as grants, rules and connections pile up."""
import json
import random
import select
import time
from collections.abc import Iterator
from statistics import median

from .admin import call_concurrently, request
from .figures import Failure, Figure, Scale
from .load import SETTLE_SECONDS, Load, cpu_costs, take_turns
from .peers import ALLOWED, HOST, Hallpass, rules_for
from .system import CORES, memory_kib, piped_kib

CALLERS = 16
SAME_COST = 1.2
UNNOTICED_MS = 10


def server() -> Hallpass:
    peer = Hallpass()
    peer.start()
    return peer


def cost_ratio(title: str, workload: str, small: tuple[Hallpass, list[str]], large: tuple[Hallpass, list[str]],
               scale: Scale) -> Figure:
    """The CPU time of a whole request on the large server over that on the small one, each with those tokens."""
    loads = [Load(peer, workload, 64, tokens) for peer, tokens in (small, large)]
    for load in loads:
        load.warm_up()
    repeats = [cpu_costs([(small[0], loads[0]), (large[0], loads[1])], scale.seconds / 2)
               for _ in range(scale.repeats)]
    for load in loads:
        load.stop()
    ratios = [of_large / of_small for (of_small, _), (of_large, _) in repeats]
    return Figure("growth", title, median(ratios), "×", at_most=SAME_COST, samples=ratios)


class Issuer:
    """Concurrent callers of one server's admin API."""

    def __init__(self, live: int) -> None:
        self.peer = server()
        self.callers = [self.peer.admin() for _ in range(CALLERS)]
        self.tasks = 0
        self.tokens = [self.peer.password] + [json.loads(answer)["token"] for answer in self.create(live - 1)[1]]
        random.Random(0).shuffle(self.tokens)

    def create(self, count: int) -> tuple[float, list[bytes]]:
        allow = rules_for(ALLOWED[-5:])
        self.tasks += count
        return call_concurrently(self.callers, [request("POST", "/v1/grants", {"task": f"task-{task}", "allow": allow})
                                                for task in range(self.tasks - count, self.tasks)])

    def rates(self, count: int) -> tuple[float, float]:
        """Creates grants and revokes them again. Returns how many of each it did a second."""
        creating, answers = self.create(count)
        revoking, _ = call_concurrently(self.callers, [request("DELETE", f"/v1/grants/{json.loads(answer)['id']}")
                                                       for answer in answers])
        return count / creating, count / revoking


def many_grants(scale: Scale) -> Iterator[Figure]:
    small, large = Issuer(100), Issuer(scale.grants)
    many = f"{scale.grants:,}"
    yield Figure("growth", f"Resident memory with {many} live grants",
                 memory_kib(large.peer.process.pid, "status", "VmRSS") / 1024, "MiB")
    yield cost_ratio(f"CPU for a plain request, {many} live grants against 100", "http",
                     (small.peer, small.tokens[:1]), (large.peer, large.tokens[:1]), scale)
    yield cost_ratio(f"CPU for a new tunnel, each under another grant, {many} against 100", "connect",
                     (small.peer, small.tokens), (large.peer, large.tokens), scale)
    rounds = [(small.rates(400), large.rates(400)) for _ in range(3 * scale.repeats)]
    for index, (verb, least) in enumerate((("created", 1000), ("revoked", None))):
        for side, live in enumerate(("100", many)):
            rates = [pair[side][index] for pair in rounds]
            yield Figure("growth", f"Grants {verb} durably, with {live} live", median(rates), "a second",
                         at_least=least, samples=rates)
        ratios = [of_small[index] / of_large[index] for of_small, of_large in rounds]
        yield Figure("growth", f"Time for each grant {verb}, {many} live against 100", median(ratios), "×",
                     at_most=SAME_COST, samples=ratios)


def many_rules(scale: Scale) -> Iterator[Figure]:
    def with_rules(count: int) -> tuple[Hallpass, list[str]]:
        peer = server()
        others = [f"{'*.' * (i % 2)}service{i}.test" for i in range(count - 1)]
        return peer, [peer.grant([*others, HOST])[1]]

    yield cost_ratio("CPU for a plain request, 10,000 rules against 10", "http", with_rules(10), with_rules(10_000),
                     scale)


def revocation(scale: Scale) -> Iterator[Figure]:
    peer = server()
    admin, bystander = peer.admin(), Load(peer, "http", 1)
    bystander.warm_up("pace 0.05")
    closing, calm, disturbed = [], [], []
    for _ in range(2 * scale.repeats - 1):
        grant, token = peer.grant(ALLOWED)
        tunnels = Load(peer, "stream", 5000, [token])
        tunnels.warm_up("once")
        tunnels.give_way()
        tunnels.do("cut")
        bystander.do("pace 0.3")
        calm.append(bystander.do("report")["max"] * 1e3)
        bystander.send("pace 0.3")
        time.sleep(0.02)
        start = time.monotonic()
        admin.call("DELETE", f"/v1/grants/{grant}")
        bystander.receive()
        # However slow the revocation is, the other task must be watched for all of it.
        while not select.select([tunnels.process.stdout], [], [], 0)[0]:
            bystander.do("pace 0.05")
        closing.append((tunnels.receive()["last_close"] - start) * 1e3)
        disturbed.append(bystander.do("report")["max"] * 1e3)
        tunnels.stop()
    yield Figure("growth", "Revoking a grant with 5,000 tunnels, to the last close", median(closing), "ms",
                 at_most=100, samples=closing)
    yield Figure("growth", "Another task's slowest request during that revocation", median(disturbed), "ms",
                 at_most=UNNOTICED_MS, samples=disturbed)
    yield Figure("growth", "Its slowest request just before", median(calm), "ms", samples=calm)


def stream_beside_download(scale: Scale) -> Iterator[Figure]:
    peer = server()
    stream, download = Load(peer, "stream", 1), Load(peer, "bulk", 1)
    stream.warm_up("pace 0.05")
    download.warm_up()
    download.give_way()
    alone, = take_turns([stream], "pace", scale.seconds)
    start = time.monotonic()
    download.send(f"run {2 * scale.seconds}")
    stream.do(f"pace {2 * scale.seconds}")
    download.receive()
    speed = download.do("report")["units"] / 32 / (time.monotonic() - start)
    yield Figure("growth", "A stream's round trip alone, 99th percentile", alone["p99"] * 1e3, "ms")
    yield Figure("growth", "A stream's round trip beside a download, 99th percentile", stream.do("report")["p99"] * 1e3,
                 "ms", at_most=UNNOTICED_MS)
    yield Figure("growth", "That download's speed", speed, "GiB/s")


def slow_readers(scale: Scale) -> Iterator[Figure]:
    for method, title in (("CONNECT", "in a tunnel"), ("GET", "over plain HTTP")):
        peer = server()
        origin = Load(peer, "bulk", 1)
        before = memory_kib(peer.process.pid, "status", "VmRSS")
        target = origin.authority if method == "CONNECT" else f"http://{origin.authority}/download"
        readers = []
        for _ in range(32):
            status, reader = peer.ask(method, target, origin.authority)
            if status != 200:
                raise Failure(f"a download got {status}")
            if method == "CONNECT":
                reader.sendall(b"B")
            readers.append(reader)
        most = 0.0
        for _ in range(round(scale.seconds / 0.02)):
            if not all(reader.recv(4096) for reader in readers):
                raise Failure("a slow download was cut")
            time.sleep(0.02)
            most = max(most, memory_kib(peer.process.pid, "status", "VmRSS") - before + piped_kib(peer.process.pid))
        origin.stop()
        yield Figure("growth", f"Held for a slow reader of 32 MiB {title}", most / len(readers), "KiB", at_most=1024)


def time_to_first_request(peer: Hallpass) -> float:
    """Seconds to start the server on all cores, issue a grant and have a request answered by an origin."""
    origin = Load(None, "http", 1)
    peer.threads = 2
    command = peer.command()
    start = time.monotonic()
    peer.launch(command, CORES)
    _, token = peer.grant([HOST])
    status, connection = peer.ask("GET", f"http://{origin.authority}/", origin.authority, token)
    seconds = time.monotonic() - start
    connection.close()
    origin.stop()
    if status != 200:
        raise Failure(f"the first request got {status}")
    return seconds


def fresh_start(scale: Scale) -> Iterator[Figure]:
    times, sizes = [], []
    for _ in range(3 * scale.repeats):
        peer = Hallpass()
        times.append(time_to_first_request(peer) * 1e3)
        time.sleep(SETTLE_SECONDS)
        sizes.append(memory_kib(peer.process.pid, "status", "VmRSS") / 1024)
        peer.process.terminate()
        peer.process.wait()
    yield Figure("growth", "Start to first request, on a fresh state directory", median(times), "ms", at_most=50,
                 samples=times)
    yield Figure("growth", "Resident memory when idle", median(sizes), "MiB", at_most=20, samples=sizes)
