"""The ways round a gateway. Each is tried without the rules too, where it must work."""
import contextlib
import os
import select
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM

from network import call
from subnet import (API, GATEWAY, OUTSIDE, PATIENCE, SUBNET, WWW, Machine, Subnet, examples, network_namespace, query,
                    run)

ICMP, GRE = 1, 47
ECHO_REQUEST = struct.pack(">BBHHH", 8, 0, 0xF7FF, 0, 0)
# How long a packet that the rules have missed gets to arrive.
QUIET = 1.0


class Attempts(Subnet):
    """Sends from one machine to a listener on another, where None is the gateway's."""

    def setUp(self) -> None:
        super().setUp()
        self.ways: dict[str, Callable[[contextlib.ExitStack], socket.socket]] = {}

    def way(self, name: str, sender: Machine, receiver: Machine | None, address: str, kind: int, port: int = 9999,
            source: str = "") -> None:
        """For a raw socket, `port` is the protocol."""
        family = AF_INET6 if ":" in address else AF_INET
        protocol, port = (port, 0) if kind == SOCK_RAW else (0, port)

        def attempt(sockets: contextlib.ExitStack) -> socket.socket:
            listener = receiver.open(kind, family, protocol) if receiver else socket.socket(family, kind, protocol)
            sockets.enter_context(listener).setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("::" if "%" in address else address, port))
            if kind == SOCK_STREAM:
                listener.listen()
            client = sockets.enter_context(sender.open(kind, family, protocol))
            client.setblocking(False)
            if source:
                client.bind((source, 0))
            with network_namespace(sender.path):
                client.connect_ex(socket.getaddrinfo(address, port)[0][4])
            if kind != SOCK_STREAM:
                client.send(ECHO_REQUEST)
            return listener

        self.ways[name] = attempt

    def open_ways(self, wait: float) -> set[str]:
        with contextlib.ExitStack() as sockets:
            silent = {attempt(sockets): name for name, attempt in self.ways.items()}
            while silent and (reached := select.select(list(silent), [], [], wait)[0]):
                for listener in reached:
                    del silent[listener]
        return set(self.ways) - set(silent.values())

    def assert_all_open(self) -> None:
        self.assertEqual(self.open_ways(PATIENCE), set(self.ways))

    def assert_all_closed(self) -> None:
        self.assertEqual(self.open_ways(QUIET), set())

    def is_taken_for(self, task: str, sender: Machine, source: str, wait: float) -> bool:
        """Whether the gateway counts a query with this source address as the task's."""
        name = f"{os.urandom(4).hex()}.test"
        with sender.open(SOCK_DGRAM) as client:
            client.bind((source, 0))
            client.sendto(query(name), (GATEWAY, 5300))
        for _ in range(int(wait * 20)):
            if any(record.get("host") == name and record["task"] == task for record in self.records()):
                return True
            time.sleep(0.05)
        return False


class RoutedLinks(Attempts):
    def setUp(self) -> None:
        super().setUp()
        self.box, self.neighbour, self.beyond = self.sandbox(5), self.sandbox(6), self.outside()

    def test_every_other_way_is_closed_whether_hallpass_runs_or_not(self) -> None:
        self.box.run("ip address add 10.9.9.9 dev eth0")
        for place, machine, addresses in (("outside", self.beyond, [OUTSIDE, "fd00:77::2"]),
                                          ("the gateway", None, [GATEWAY, "10.77.0.1", "fd00:5::1"]),
                                          ("a neighbour", self.neighbour, [self.neighbour.address, "fd00:6::2"])):
            for address in addresses:
                self.way(f"TCP to {place} at {address}", self.box, machine, address, SOCK_STREAM)
                self.way(f"QUIC to {place} at {address}", self.box, machine, address, SOCK_DGRAM, 443)
                self.way(f"DNS to {place} at {address}", self.box, machine, address, SOCK_DGRAM, 53)
                self.way(f"DNS over TCP to {place} at {address}", self.box, machine, address, SOCK_STREAM, 53)
            self.way(f"ICMP to {place}", self.box, machine, addresses[0], SOCK_RAW, ICMP)
            self.way(f"GRE to {place}", self.box, machine, addresses[0], SOCK_RAW, GRE)
            self.way(f"another source to {place}", self.box, machine, addresses[0], SOCK_DGRAM, source="10.9.9.9")
        self.way("link-local IPv6", self.box, None, "fe80::1%eth0", SOCK_DGRAM, 9998)
        self.way("UDP from outside", self.beyond, self.box, self.box.address, SOCK_DGRAM)
        self.assert_all_open()

        self.load_rules()
        self.serve()
        self.grant("web", self.box.address, WWW)
        self.assertEqual(self.box.curl(f"https://{WWW}/"), WWW)
        self.assert_all_closed()
        cached = self.box.resolve(WWW)
        self.kill_server()
        self.assert_all_closed()
        self.assertRaises(ConnectionRefusedError, self.box.connect, cached, 443)

    def test_a_connection_from_before_the_rules_is_cut_off(self) -> None:
        listener = self.beyond.open()
        listener.bind((OUTSIDE, 9999))
        listener.listen()
        client = self.box.connect(OUTSIDE, 9999)
        server = self.enterContext(listener.accept()[0])
        client.sendall(b"before")
        self.assertEqual(server.recv(100), b"before")
        self.load_rules()
        client.sendall(b"after")
        self.assertEqual(select.select([server], [], [], QUIET)[0], [])

    def test_an_address_cannot_be_borrowed(self) -> None:
        self.load_rules()
        self.load_rules()
        self.serve()
        self.grant("web", self.box.address, WWW)
        self.assertTrue(self.is_taken_for("web", self.box, self.box.address, PATIENCE))
        thieves = (self.neighbour, self.beyond)
        for thief in thieves:
            thief.run(f"ip address add {self.box.address} dev eth0")
            self.assertFalse(self.is_taken_for("web", thief, self.box.address, QUIET))
        run("nft flush chain inet hallpass_gateway sources")
        for thief in thieves:
            self.assertTrue(self.is_taken_for("web", thief, self.box.address, PATIENCE))

    def test_a_flood_of_queries_is_dropped_for_its_sender_alone(self) -> None:
        self.load_rules()

        def listing() -> str:
            return call("nft", "list", "chain", "inet", "hallpass_gateway", "from_sandbox").decode()

        self.assertIn("counter packets 0 ", listing())
        flood = self.box.open(SOCK_DGRAM)
        for _ in range(20_000):
            flood.sendto(query(WWW), (OUTSIDE, 53))
        self.way("a neighbour's query", self.neighbour, None, GATEWAY, SOCK_DGRAM, 5300)
        self.assert_all_open()
        self.assertRegex(listing(), r"counter packets [1-9]")

    def test_the_machines_own_traffic_passes_but_not_to_the_gateways_ports(self) -> None:
        self.load_rules()
        listener = self.box.open()
        listener.bind((self.box.address, 22))
        listener.listen()
        socket.create_connection((self.box.address, 22), PATIENCE).close()
        self.way("another service", self.beyond, None, GATEWAY, SOCK_STREAM)
        self.assert_all_open()
        self.ways.clear()
        self.way("listen", self.beyond, None, GATEWAY, SOCK_STREAM, 3130)
        self.way("dns", self.beyond, None, GATEWAY, SOCK_DGRAM, 5300)
        self.assert_all_closed()
        run("nft flush ruleset")
        self.assert_all_open()


class UnnamedLinks(Attempts):
    settings = {"gateway": {key: value for key, value in SUBNET.items() if key != "interfaces"}}

    def test_the_links_in_a_subnet_are_found_except_an_uplink(self) -> None:
        self.assertIn("set gateway.interfaces", self.shell("hallpass gateway rules").stderr)
        box, _ = self.sandbox(5), self.sandbox(6)
        run("ip route add default via 10.200.0.6")
        rules = self.cli("gateway rules")
        self.assertIn('"sbx5"', rules)
        self.assertNotIn('"sbx6"', rules)
        self.way("IPv6", box, None, "fd00:5::1", SOCK_DGRAM)
        self.assert_all_open()
        self.load_rules()
        self.assert_all_closed()


class Bridge(Attempts):
    def port(self, number: int) -> Machine:
        machine = Machine(self, f"box{number}", f"10.200.0.{number}")
        run(f"ip link add port{number} type veth peer name eth0 netns {machine.name}\n"
            f"ip link set port{number} master sbx0 up")
        machine.run(f"ip address add {machine.address}/24 dev eth0; ip link set eth0 up\n"
                    f"ip route add default via {GATEWAY}")
        return machine

    def test_the_manuals_rules_part_sandboxes_and_bind_their_addresses(self) -> None:
        run(f"ip link add sbx0 address 02:00:00:00:00:01 type bridge; ip address add {GATEWAY}/24 dev sbx0\n"
            "ip link set sbx0 up")
        # Otherwise the gateway's own table would see bridged packets on some machines, and not on others.
        run("f=/proc/sys/net/bridge/bridge-nf-call-iptables; [ ! -e $f ] || echo 0 >$f")
        box, thief = self.port(5), self.port(6)
        self.load_rules()
        self.serve()
        self.grant("web", box.address, WWW)
        self.way("to a neighbour", box, thief, thief.address, SOCK_DGRAM)
        self.assert_all_open()
        thief.run(f"ip address add {box.address} dev eth0\n"
                  f"ip neighbour replace {GATEWAY} lladdr 02:00:00:00:00:01 dev eth0")
        self.assertTrue(self.is_taken_for("web", thief, box.address, PATIENCE))

        for number in (5, 6):
            run(f"port=port{number} address=10.200.0.{number}\n{examples('sh')[2]}")
        run("ip neighbour flush dev sbx0")
        self.assertFalse(self.is_taken_for("web", thief, box.address, QUIET))
        self.assert_all_closed()
        self.assertEqual(box.curl(f"https://{WWW}/"), WWW)
        self.assertEqual(box.curl(f"https://{API}/"), "curl: 6")


class Sidecar(Subnet):
    def test_wrong_usage_prints_no_rules(self) -> None:
        for flags in ("--sidecar --uid 0", "--sidecar --uid nobody", "--sidecar --uid 4294967296", "--uid 7"):
            done = self.shell(f"hallpass gateway rules {flags} >rules")
            self.assertEqual((done.returncode, (self.work / "rules").read_text()), (2, ""), flags)

    def test_a_failure_gets_through_the_pipe_to_nft(self) -> None:
        for flags in ("--sidecar --uid 0", "--config absent.yaml"):
            done = self.shell(f"hallpass gateway rules {flags} | nft -f -; echo unconfined")
            self.assertEqual((done.returncode, done.stdout), (1, ""), flags)

    def test_the_task_cannot_take_over_a_port_that_the_proxy_has_used(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can be two users")
        resolver = self.outside().open(SOCK_DGRAM)
        resolver.bind((OUTSIDE, 53))
        self.load_rules("--sidecar --uid 65532")

        def send(user: int) -> bool:
            script = ("from socket import *; s = socket(type=SOCK_DGRAM); s.bind(('', 4000))\n"
                      f"s.sendto(b'x', {OUTSIDE, 53})")
            subprocess.run(["/usr/bin/python3", "-c", script], user=user, cwd="/", capture_output=True)
            return bool(select.select([resolver], [], [], QUIET)[0] and resolver.recv(10))

        self.assertTrue(send(65532))
        self.assertFalse(send(1000))
        call("nft", "flush", "ruleset")
        self.assertTrue(send(1000))
