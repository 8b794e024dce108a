"""A gateway's machine, with sandboxes and a host beyond it, each in a network namespace of its own."""
import contextlib
import ctypes
import json
import os
import re
import shlex
import socket
import struct
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab import CHECKOUT, PROGRAM, Lab, Outcome
from network import DOMAIN, ORIGIN, call

GATEWAY = "10.200.0.1"
OUTSIDE = "10.77.0.2"
WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"
SUBNET = {"listen": f"{GATEWAY}:3130", "dns": f"{GATEWAY}:5300", "subnets": ["10.200.0.0/24"], "interfaces": ["sbx*"]}
NOERROR, SERVFAIL, NXDOMAIN = 0, 2, 3
A, TXT, AAAA = 1, 16, 28
PATIENCE = 20
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--ambient-caps=-all"]

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def examples(language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / "docs/gateway.md").read_text(), re.M | re.S)


@contextlib.contextmanager
def network_namespace(path: Path | None) -> Iterator[None]:
    """Moves this thread into a namespace, or a new one. Sockets, threads and processes stay where they were made."""
    with open("/proc/thread-self/ns/net") as home, open(path or os.devnull) as other:
        if LIBC.setns(other.fileno(), CLONE_NEWNET) if path else LIBC.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
        try:
            yield
        finally:
            LIBC.setns(home.fileno(), CLONE_NEWNET)


def run(script: str) -> None:
    call("sh", "-ec", script)


def query(name: str, kind: int = A) -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 0x0100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)


def answer_in(reply: bytes) -> tuple[int, str | None]:
    """The code, and the address if there is a record."""
    return reply[3] & 15, socket.inet_ntoa(reply[-4:]) if reply[7] else None


def read_all(connection: socket.socket) -> bytes:
    """What comes until the connection ends or is reset."""
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(4096):
            data += more
    return data


class Machine:
    """Another network namespace."""

    def __init__(self, lab: "Subnet", name: str, address: str) -> None:
        self.lab, self.name, self.address = lab, name, address
        self.path = Path("/run/netns") / name
        call("ip", "netns", "add", name)
        lab.addCleanup(call, "ip", "netns", "delete", name)
        self.run("ip link set lo up")

    def run(self, script: str) -> None:
        with network_namespace(self.path):
            run(script)

    def shell(self, script: str) -> Outcome:
        """Runs clients that have no proxy settings, and whose resolver is an address where nothing listens."""
        script = f"mount --bind {self.lab.folder}/resolv.conf /etc/resolv.conf\n{script}"
        with network_namespace(self.path):
            return self.lab.shell(shlex.join(["unshare", "--mount", "sh", "-ec", script]))

    def curl(self, arguments: str) -> str:
        """The body, or curl's status."""
        done = self.shell(f"curl -s -m {PATIENCE} {arguments}")
        return done.stdout if done.returncode == 0 else f"curl: {done.returncode}"

    def open(self, kind: int = socket.SOCK_STREAM, family: int = socket.AF_INET, protocol: int = 0) -> socket.socket:
        with network_namespace(self.path):
            made = self.lab.enterContext(socket.socket(family, kind, protocol))
        made.settimeout(PATIENCE)
        return made

    def connect(self, address: str, port: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        made = self.open(kind, socket.AF_INET6 if ":" in address else socket.AF_INET)
        made.connect((address, port))
        return made

    def talk(self, address: str, port: int, request: bytes = b"") -> bytes:
        """All that a server says."""
        try:
            connection = self.connect(address, port)
            connection.sendall(request)
        except (ConnectionResetError, BrokenPipeError):
            return b""
        return read_all(connection)

    def ask(self, name: str, kind: int = A, server: str = OUTSIDE) -> tuple[int, str | None]:
        with self.connect(server, 53, socket.SOCK_DGRAM) as connection:
            connection.send(query(name, kind))
            return answer_in(connection.recv(512))

    def resolve(self, name: str) -> str:
        return self.ask(name)[1] or self.lab.fail(f"{name} has no address")


class Subnet(Lab):
    """This thread is on the gateway's machine, which forwards packets, so that only the rules stand in the way."""

    settings: dict[str, Any] = {"gateway": SUBNET, "threads": 2}

    def setUp(self) -> None:
        self.enterContext(network_namespace(None))
        run("ip link set lo up")
        super().setUp()
        for setting, value in {"ipv4/ip_forward": 1, "ipv4/conf/all/rp_filter": 0, "ipv4/conf/default/rp_filter": 0,
                               "ipv6/conf/all/forwarding": 1, "ipv6/conf/default/accept_dad": 0}.items():
            Path("/proc/sys/net", setting).write_text(str(value))
        self.env["PATH"] += ":/usr/sbin:/sbin"
        (self.folder / "resolv.conf").write_text(f"nameserver {OUTSIDE}\n")
        resolver = Path("/etc/resolv.conf").resolve()
        if resolver.is_relative_to("/run"):
            resolver.parent.mkdir(parents=True, exist_ok=True)
            resolver.touch()
        for host in (WWW, API):
            self.site.publish(f"{host}/", host.encode())

    def link(self, name: str, link: str, address: str, gateway: str, number: int) -> Machine:
        """A machine on a routed link of its own, with the IPv6 network fd00:NUMBER::/64 besides."""
        machine = Machine(self, name, address)
        run(f"ip link add {link} type veth peer name eth0 netns {name}; ip link set {link} up\n"
            f"ip address add {gateway} peer {address} dev {link}\n"
            f"ip address add fd00:{number}::1/64 dev {link} nodad; ip address add fe80::1/64 dev {link} nodad")
        machine.run(f"ip link set eth0 up; ip address add {address} peer {gateway} dev eth0\n"
                    f"ip address add fd00:{number}::2/64 dev eth0 nodad; ip address add fe80::2/64 dev eth0 nodad\n"
                    f"ip route add default via {gateway}; ip -6 route add default via fd00:{number}::1")
        return machine

    def sandbox(self, number: int) -> Machine:
        return self.link(f"box{number}", f"sbx{number}", f"10.200.0.{number}", GATEWAY, number)

    def outside(self) -> Machine:
        return self.link("outside", "uplink", OUTSIDE, "10.77.0.1", 77)

    def cli(self, arguments: str) -> str:
        done = self.shell(f"hallpass {arguments}")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def load_rules(self, flags: str = "") -> None:
        subprocess.run(["nft", "-f", "-"], input=self.cli(f"gateway rules {flags}"), text=True, check=True)

    def serve(self) -> None:
        admin = self.folder / "state/admin.sock"
        admin.unlink(missing_ok=True)
        with open(self.folder / "servers.log", "ab") as log:
            self.server = subprocess.Popen([*UNPRIVILEGED, PROGRAM, "serve"], env=self.env, stdout=log, stderr=log)
        self.addCleanup(self.kill_server, self.server)
        self.until("the proxy to start", admin.exists)

    def kill_server(self, server: "subprocess.Popen[bytes] | None" = None) -> None:
        (server or self.server).kill()
        (server or self.server).wait()

    def grant(self, task: str, address: str, *rules: str, flags: str = "") -> str:
        """Returns the grant's id."""
        allow = shlex.join(f"--allow={rule}" for rule in rules)
        issued = self.cli(f"grant create --json --task {task} --sandbox-address {address} {allow} {flags}")
        return str(json.loads(issued)["id"])

    def greeter(self, port: int, hang_up: bool = True) -> list[socket.socket]:
        """An origin that speaks first, as ssh's and SMTP's do. Returns the connections as they come."""
        listener = self.enterContext(socket.create_server((ORIGIN, port)))
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)
        connections: list[socket.socket] = []

        def greet() -> None:
            with contextlib.suppress(OSError):
                while True:
                    connections.append(self.enterContext(listener.accept()[0]))
                    connections[-1].sendall(b"220 ready\r\n")
                    if hang_up:
                        connections[-1].close()

        threading.Thread(target=greet, daemon=True).start()
        return connections
