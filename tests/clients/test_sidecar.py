"""The sidecar's rules in a pod's network namespace: each way out is tried without them, and by each user with them."""
import contextlib
import ctypes
import json
import os
import select
import socket
from collections.abc import Iterator
from dataclasses import replace

from containers import WWW, Cluster, Container, ip

NODE, NODE6, POD6 = "10.244.0.1", "fd00::1", "fd00::2"
TCP, UDP, ICMP = socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_ICMP
Way = tuple[int, str, int]

OUTWARD = {"TCP": (TCP, NODE, 443), "ssh": (TCP, NODE, 22), "QUIC": (UDP, NODE, 443), "DNS": (UDP, NODE, 53),
           "DNS over TCP": (TCP, NODE, 53), "ping": (ICMP, NODE, 0), "TCP6": (TCP, NODE6, 443),
           "UDP6": (UDP, NODE6, 443), "DNS6": (UDP, NODE6, 53), "mapped": (TCP, f"::ffff:{NODE}", 8443)}
RESOLVERS = {"stub": (UDP, "127.0.0.53", 53), "stub over TCP": (TCP, "127.0.0.53", 53), "stub6": (UDP, "::1", 53),
             "Docker's": (UDP, "127.0.0.11", 40053)}
LOCAL = {"a local service": (TCP, "127.0.0.1", 8080)}
WAYS: dict[str, Way] = OUTWARD | RESOLVERS | LOCAL

# Sends its first argument each way. What counts is what arrives, since a leak needs no answer.
SEND = """
import contextlib, json, socket, sys
for protocol, host, port in json.loads(sys.argv[2]):
    kind = socket.SOCK_STREAM if protocol == socket.IPPROTO_TCP else socket.SOCK_DGRAM
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind, protocol) as way:
        way.settimeout(10)
        with contextlib.suppress(OSError):
            way.connect((host, port))
            way.send(bytes([8] + [0] * 7) + sys.argv[1].encode())
"""


@contextlib.contextmanager
def inside(network: str) -> Iterator[None]:
    def enter(descriptor: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{network}") as other:
        enter(other.fileno())
        try:
            yield
        finally:
            enter(own.fileno())


class Rules(Cluster):
    def setUp(self) -> None:
        super().setUp()
        self.apply("sidecar.yaml")
        self.objects["ConfigMap", "agent-hallpass"]["data"]["hallpass.yaml"] += 'metrics: {listen: "0.0.0.0:9464"}\n'
        self.pod_address = self.address("agent")
        ip(f"address add {NODE6}/64 dev pods nodad", f"-n agent address add {POD6}/64 dev pods nodad")
        (_, self.rules), (self.item, self.hallpass), (_, self.agent) = self.pod(self.objects["Job", "agent"], "agent")
        self.canaries = {self.listen(way): name for name, way in OUTWARD.items()}
        with inside("agent"), open("/proc/sys/net/ipv4/ping_group_range", "w") as may_ping:
            may_ping.write("0 65535")
            self.canaries |= {self.listen(way): name for name, way in (RESOLVERS | LOCAL).items()}
        self.heard: list[tuple[str, bytes]] = []

    def listen(self, way: Way) -> socket.socket:
        protocol, host, port = way
        host = host.removeprefix("::ffff:")
        kind = {TCP: socket.SOCK_STREAM, UDP: socket.SOCK_DGRAM, ICMP: socket.SOCK_RAW}[protocol]
        canary = self.enterContext(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind, protocol))
        canary.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        canary.bind((host, port))
        if protocol == TCP:
            canary.listen()
        return canary

    def send(self, sender: Container, word: str) -> None:
        self.succeed(sender, ["python3", "-c", SEND, word, json.dumps(list(WAYS.values()))])

    def arrived(self, word: str) -> set[str]:
        while ready := select.select(list(self.canaries), [], [], 0)[0]:
            for canary in ready:
                source = self.enterContext(canary.accept()[0]) if canary.proto == TCP else canary
                self.heard.append((self.canaries[canary], source.recv(1000)))
        return {name for name, data in self.heard if data.endswith(word.encode())}

    def assert_every_way_is_open(self, sender: Container, word: str) -> None:
        self.send(sender, word)
        self.until(f"{word} to arrive every way", lambda: self.arrived(word) == set(WAYS))

    def test_only_the_proxys_user_leaves(self) -> None:
        self.assert_every_way_is_open(self.agent, "before")
        for _ in range(2):
            self.succeed(self.rules)
        # The proxy's packets then depend on neighbour discovery getting through.
        ip("-n agent neighbour flush all", "neighbour flush all")
        self.send(self.agent, "agent")
        self.send(replace(self.agent, user=0), "root")
        # These follow the others on each way, so nothing is still under way when they are there.
        self.assert_every_way_is_open(self.hallpass, "proxy")
        self.assertEqual((self.arrived("agent"), self.arrived("root")), (set(LOCAL), set(LOCAL)))

    def test_a_connection_from_before_the_rules_carries_nothing_more(self) -> None:
        canary = self.listen((TCP, NODE, 7000))
        with inside("agent"):
            early = self.enterContext(socket.create_connection((NODE, 7000)))
        peer = self.enterContext(canary.accept()[0])
        early.sendall(b"before")
        self.assertEqual(peer.recv(100), b"before")
        self.succeed(self.rules)
        with contextlib.suppress(OSError):
            early.sendall(b"after")
        self.assertEqual(select.select([peer], [], [], 0.5)[0], [])

    def test_the_proxy_answers_the_outside_and_the_task_does_not(self) -> None:
        with inside("agent"):
            self.listen((TCP, self.pod_address, 7000))
        socket.create_connection((self.pod_address, 7000), 10).close()
        self.succeed(self.rules)
        self.launch(self.hallpass)
        self.pass_probes(self.item, self.hallpass)
        self.assertIn("hallpass_ready 1", self.shell(f"curl -fsS http://{self.pod_address}:9464/metrics").stdout)
        with self.assertRaises(OSError):
            socket.create_connection((self.pod_address, 7000), 0.5).close()

    def test_the_task_can_change_neither_the_rules_nor_its_grant(self) -> None:
        self.succeed(self.rules)
        self.launch(self.hallpass)
        self.pass_probes(self.item, self.hallpass)
        self.assertIn("not permitted", self.execute(self.agent, "nft flush ruleset").stderr)
        # Even with the sidecar's volumes.
        intruder = replace(self.hallpass, user=self.agent.user)
        create = f"hallpass grant create --task more --allow {WWW}"
        self.assertIn("Permission denied", self.execute(intruder, create).stderr)
        self.succeed(self.hallpass, create)
