"""Nodes that share one PostgreSQL: how fast a revocation travels, how fast a node starts, and how many fit."""
import json
import math
import socket
import time
from collections.abc import Callable, Iterator
from statistics import median

from .admin import Admin, call_concurrently, request
from .database import ADDRESS, Database
from .figures import Failure, Figure, Scale
from .load import Load, origin_ports
from .peers import ALLOWED, HOST, Hallpass, rules_for
from .system import CORES, cpu_seconds, family, memory_kib

TUNNELS = 100
CHANGES_OF_BUSY_NODE = 20  # a second
CHANGES_OF_FLEET = 1000
DATABASE_CORES = 4


class Node(Hallpass):
    def settings(self) -> dict[str, object]:
        return super().settings() | {"store": {"postgres": ADDRESS, "node": f"n{self.port}"}}


def started() -> Node:
    node = Node()
    node.start()
    return node


def creations(count: int, **more: object) -> list[bytes]:
    return [request("POST", "/v1/grants", {"task": f"task-{task}", "allow": rules_for([*ALLOWED[:4], HOST])} | more)
            for task in range(count)]


def revocation(scale: Scale) -> Iterator[Figure]:
    Database()
    issuing, serving = started(), started()
    admin, port = issuing.admin(), next(origin_ports)
    origin = socket.create_server(("127.0.0.1", port))
    times = []
    for _ in range(round(100 * scale.repeats * scale.seconds)):
        grant, token = issuing.grant(ALLOWED)
        clients, accepted = [], []
        for _ in range(TUNNELS):
            status, client = serving.ask("CONNECT", f"{HOST}:{port}", f"{HOST}:{port}", token)
            if status != 200:
                raise Failure(f"a fresh token got {status} at another node")
            clients.append(client)
            accepted.append(origin.accept()[0])
        began = time.monotonic()
        admin.socket.sendall(request("DELETE", f"/v1/grants/{grant}"))
        for client in clients:
            try:
                client.recv(1)
                raise Failure("a revoked tunnel was not reset")
            except ConnectionResetError:
                pass
        times.append((time.monotonic() - began) * 1e3)
        admin.receive()
        for connection in clients + accepted:
            connection.close()
    title = f"Revocation to the last of {TUNNELS} tunnels closed at another node"
    yield Figure("fleet", f"{title}, median", median(times), "ms")
    slow = sorted(times)[math.ceil(0.99 * len(times)) - 1]
    yield Figure("fleet", f"{title}, 99th percentile", slow, "ms", at_most=100)


def start(scale: Scale) -> Iterator[Figure]:
    Database()
    first = started()
    seconds, answers = call_concurrently([first.admin() for _ in range(16)], creations(scale.grants))
    first.process.terminate()
    first.process.wait()
    origin, times, sizes = Load(None, "http", 1), [], []
    for _ in range(scale.repeats):
        node = Node()
        command = node.command()
        began = time.monotonic()
        node.launch(command, CORES)
        node.admin()
        status, _ = node.ask("GET", f"http://{origin.authority}/", origin.authority, json.loads(answers[-1])["token"])
        times.append(time.monotonic() - began)
        if status != 200:
            raise Failure(f"a stored grant got {status}")
        sizes.append(memory_kib(node.process.pid, "status", "VmRSS") / 1024)
        node.process.terminate()
        node.process.wait()
    yield Figure("fleet", "Grants created durably, by 16 callers at one node", scale.grants / seconds, "a second")
    yield Figure("fleet", f"A node's start with {scale.grants:,} live grants", median(times), "s", at_most=3,
                 samples=times)
    yield Figure("fleet", "Its resident memory", median(sizes), "MiB")


def churn(admin: Admin, changes_per_second: int, seconds: float) -> float:
    """Creates and revokes grants one after another, no faster than asked. Returns the changes made in a second."""
    began, changes = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        grant = admin.call("POST", "/v1/grants", {"task": "churn", "allow": rules_for(ALLOWED[:5])})
        admin.call("DELETE", f"/v1/grants/{grant['id']}")
        changes += 2
        time.sleep(max(0, began + changes / changes_per_second - time.monotonic()))
    return changes / (time.monotonic() - began)


def watch(database: Database, pids: list[int], work: Callable[[], object]) -> tuple[float, float]:
    """The statements that the database runs in a second of `work`, and the share of a core that `pids` take."""
    count = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_%'"
    statements = database.number(count)
    time.sleep(0.1)  # for the process that answered to end
    began, used = time.monotonic(), cpu_seconds(pids)
    work()
    share = (cpu_seconds(pids) - used) / (time.monotonic() - began)
    return (database.number(count) - statements) / (time.monotonic() - began + 0.1), share


def lasting(database: Database) -> list[int]:
    """Its processes that are there to stay. The time of the others is counted once the first has reaped them."""
    passing = database.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'autovacuum worker' "
                           "OR pid = pg_backend_pid()").split()
    return [pid for pid in family(database.process.pid) if str(pid) not in passing]


def nodes_carried(own: float, following: float, followed: float, commits: float) -> int:
    """Each node costs its `own` share of a core, and more the more changes it follows. Commits take turns."""
    def cores(nodes: int) -> float:
        return nodes * (own + following * max(1, nodes * CHANGES_OF_BUSY_NODE / followed))

    nodes = 0
    while cores(nodes + 1) <= DATABASE_CORES and (nodes + 1) * CHANGES_OF_BUSY_NODE <= commits:
        nodes += 1
    return nodes


def capacity(scale: Scale) -> Iterator[Figure]:
    seconds = 10 * scale.seconds
    database = Database("-c", "shared_preload_libraries=pg_stat_statements")
    database.sql("CREATE EXTENSION pg_stat_statements")
    node = started()
    admin = node.admin()
    budgets = {"max_requests": 10 ** 9, "max_bytes_up": "1TB", "max_bytes_down": "1TB"}
    _, answers = call_concurrently([admin], creations(90) + creations(10, limits=budgets))
    time.sleep(3)  # for the log to be shipped
    idle_statements, idle = watch(database, lasting(database), lambda: time.sleep(seconds))

    load = Load(node, "connect", 1, [json.loads(answer)["token"] for answer in answers])
    load.warm_up("pace 2")

    def keep_busy() -> None:
        load.send(f"pace {seconds}")
        churn(admin, CHANGES_OF_BUSY_NODE, seconds)
        load.receive()

    busy_statements, busy = watch(database, lasting(database), keep_busy)
    tunnels = load.do("report")["units"] / seconds
    load.stop()
    commits = churn(admin, 10 ** 9, seconds / 5)

    follower = started()
    backends = database.sql(f"SELECT pid FROM pg_stat_activity WHERE application_name = 'hallpass n{follower.port}'")
    rates: list[float] = []
    _, following = watch(database, list(map(int, backends.split())),
                         lambda: rates.append(churn(admin, CHANGES_OF_FLEET, seconds / 2)))

    yield Figure("fleet", "An idle node: statements", idle_statements, "a second")
    yield Figure("fleet", "An idle node: the database's time", 100 * idle, "% of a core")
    yield Figure("fleet", "A busy node: its new tunnels", tunnels, "a second")
    yield Figure("fleet", "A busy node: statements", busy_statements, "a second")
    yield Figure("fleet", "A busy node: the database's time", 100 * busy, "% of a core")
    yield Figure("fleet", "A node that follows others: their changes", rates[0], "a second")
    yield Figure("fleet", "A node that follows others: the database's time", 100 * following, "% of a core")
    yield Figure("fleet", "Changes committed one after another", commits, "a second")
    yield Figure("fleet", f"Busy nodes that {DATABASE_CORES} cores of PostgreSQL carry, worked out",
                 nodes_carried(busy, following, rates[0], commits), "nodes")
