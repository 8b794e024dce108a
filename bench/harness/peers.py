"""The proxies under test. Each that filters checks a password and a list of 20 hosts, and logs every request."""
import base64
import itertools
import json
import re
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path

from .admin import Admin
from .figures import Failure
from .system import HALLPASS, PROGRAMS, PROXY_CORE, await_listener, family, pin, run, spawn

HOST, DENIED_HOST = "origin.test", "denied.test"
ALLOWED = [f"service{i}.test" for i in range(19)] + [HOST]
USER = "bench"
ORIGIN_PORTS = range(9000, 9200)
proxy_ports = itertools.count(3128)


def basic(password: str) -> str:
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


def rules_for(hosts: list[str]) -> list[str]:
    return [f"{host}:{ORIGIN_PORTS[0]}-{ORIGIN_PORTS[-1]}" for host in hosts]


class Peer(ABC):
    """Runs in the foreground, with a folder of its own in the working directory."""

    name: str
    filters = True
    refusals: tuple[int, ...] = (407, 403)  # of a CONNECT

    def __init__(self) -> None:
        self.port = next(proxy_ports)
        self.password = "not-a-secret-but-as-long-as-a-token-of-hallpass"
        self.folder = Path(str(self.port)).resolve()
        self.folder.mkdir()

    @abstractmethod
    def command(self) -> list[object]:
        """Writes the configuration, and returns the command line."""

    def launch(self, command: list[object], cores: set[int]) -> None:
        with open(self.folder / "output", "a") as output:
            self.process = spawn(cores, command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output,
                                 stderr=output)

    def start(self) -> None:
        self.launch(self.command(), PROXY_CORE)
        await_listener(self.process, self.port)

    def pids(self) -> list[int]:
        return family(self.process.pid)

    def pin(self) -> None:
        """Traffic Server chooses cores for its threads."""
        pin(self.pids(), PROXY_CORE)

    def log_files(self) -> list[Path]:
        return list(self.folder.glob("access.log"))

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text("".join(line.strip() + "\n" for line in text.splitlines()))
        return path

    def ask(self, method: str, target: str, authority: str, password: str = "") -> tuple[int, socket.socket]:
        """Sends one request on a new connection, and reads at least the head of the answer."""
        connection = socket.create_connection(("127.0.0.1", self.port), 5)
        connection.sendall(f"{method} {target} HTTP/1.1\r\nHost: {authority}\r\n"
                           f"Proxy-Authorization: Basic {basic(password or self.password)}\r\n\r\n".encode())
        head = b""
        while b"\r\n\r\n" not in head and (data := connection.recv(4096)):
            head += data
        return int(head[9:12] or 0), connection

    def check_filter(self, origin_port: int) -> None:
        """A proxy that skips its checks must not look fast."""
        for host, password, expected in ((HOST, "wrong", 407), (DENIED_HOST, self.password, 403)):
            status, connection = self.ask("CONNECT", f"{host}:{origin_port}", f"{host}:{origin_port}", password)
            connection.close()
            if status != expected and expected in self.refusals:
                raise Failure(f"{self.name} answered {status}, not {expected}")


class Hallpass(Peer):
    """Its defaults, but for one worker, no rate limit, a record for every denial, and an origin on loopback."""

    name = "hallpass"
    threads = 1

    @property
    def state(self) -> Path:
        return self.folder / "state"

    def settings(self) -> dict[str, object]:
        return {
            "listen": f"127.0.0.1:{self.port}", "state_dir": str(self.state), "threads": self.threads,
            "dns": {"servers": ["127.0.0.1"]}, "audit": {"denials_per_second": 0},
            "policy": {"internal": [{"networks": ["127.0.0.1/32"]}],
                       "default_limits": {"requests_per_second": 0}}}

    def terms(self, hosts: list[str]) -> dict[str, object]:
        return {"allow": rules_for(hosts)}

    def command(self) -> list[object]:
        return [HALLPASS, "serve", "--config", self.write("hallpass.yaml", json.dumps(self.settings()))]

    def admin(self) -> Admin:
        """Waits for the server to answer."""
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return Admin(self.state / "admin.sock")
            except (FileNotFoundError, ConnectionRefusedError):
                time.sleep(0.0005)
        raise Failure("hallpass did not start")

    def grant(self, hosts: list[str]) -> tuple[str, str]:
        """Returns a new grant's id and token."""
        grant = self.admin().call("POST", "/v1/grants", self.terms(hosts) | {"task": USER})
        return grant["id"], grant["token"]

    def start(self) -> None:
        self.launch(self.command(), PROXY_CORE)
        _, self.password = self.grant(ALLOWED)

    def log_files(self) -> list[Path]:
        return list(self.state.glob("audit/*.jsonl"))


class Squid(Peer):
    name = "Squid"

    def listener(self) -> str:
        return f"http_port 127.0.0.1:{self.port}"

    def command(self) -> list[object]:
        self.folder.chmod(0o777)  # It drops its privileges.
        users = self.write("users", f"{USER}:{run('openssl', 'passwd', '-apr1', self.password)}")
        return ["squid", "-N", "-n", f"bench{self.port}", "-f", self.write("squid.conf", f"""
            {self.listener()}
            auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}
            auth_param basic children 1 startup=1
            acl users proxy_auth REQUIRED
            acl allowed dstdomain -n {" ".join(ALLOWED)}
            http_access deny !users
            http_access allow allowed
            http_access deny all
            cache deny all
            cache_mem 0
            dns_nameservers 127.0.0.1
            access_log stdio:{self.folder}/access.log
            cache_log {self.folder}/cache.log
            pid_filename none
            coredump_dir {self.folder}
            netdb_filename none
            pinger_enable off
            client_db off
            visible_hostname bench
            max_filedescriptors 16384""")]


class TrafficServer(Peer):
    """It has no Basic authentication, so header_rewrite compares the header and holds the list."""

    name = "Traffic Server"

    def command(self) -> list[object]:
        settings = {
            "admin.user_id": "#-1", "exec_thread.autoconfig": 0, "exec_thread.limit": 1, "accept_threads": 0,
            "task_threads": 1, "crash_log_helper": "NULL", "http.server_ports": f"{self.port}:ip-in=127.0.0.1",
            "http.connect_ports": f"{ORIGIN_PORTS[0]}-{ORIGIN_PORTS[-1]}", "http.cache.http": 0,
            "reverse_proxy.enabled": 0, "url_remap.remap_required": 0, "dns.nameservers": "127.0.0.1",
            "dns.resolv_conf": "NULL", "http.transaction_no_activity_timeout_in": 600,
            "http.transaction_no_activity_timeout_out": 600, "net.connections_throttle": 16000,
            "log.rolling_enabled": 0, "log.max_space_mb_headroom": 10}
        self.write("records.config", "\n".join(
            f"CONFIG proxy.config.{key} {'INT' if isinstance(value, int) else 'STRING'} {value}"
            for key, value in settings.items()))
        rules = self.write("filter.rules", f"""
            cond %{{READ_REQUEST_PRE_REMAP_HOOK}}
            cond %{{CLIENT-HEADER:Proxy-Authorization}} ="Basic {basic(self.password)}" [NOT]
            set-status 407

            cond %{{READ_REQUEST_PRE_REMAP_HOOK}}
            cond %{{CLIENT-URL:HOST}} /^({"|".join(map(re.escape, ALLOWED))})$/ [NOT]
            set-status 403""")
        self.write("plugin.config", f"header_rewrite.so {rules}")
        line = "%<cqtq> %<ttms> %<chi> %<crc>/%<pssc> %<psql> %<cqhm> %<cquc> %<caun> %<phr>/%<shn> %<psct>"
        self.write("logging.yaml", json.dumps({"logging": {
            "formats": [{"name": "line", "format": line}],
            "logs": [{"filename": "access", "format": "line", "mode": "ascii"}]}}))
        self.write("ip_allow.yaml", json.dumps({"ip_allow": [
            {"apply": "in", "ip_addrs": "127.0.0.0/8", "action": "allow", "methods": "ALL"}]}))
        self.write("remap.config", "")
        self.write("storage.config", "")
        layout = {"prefix": "/usr", "exec_prefix": "/usr", "bindir": "/usr/bin", "sbindir": "/usr/sbin",
                  "includedir": "/usr/include", "libdir": "/usr/lib/trafficserver",
                  "libexecdir": "/usr/lib/trafficserver/modules"}
        layout |= dict.fromkeys(("sysconfdir", "datadir", "localstatedir", "runtimedir", "cachedir", "logdir"),
                                str(self.folder))
        return ["traffic_server", f"--run-root={self.write('runroot.yaml', json.dumps(layout))}"]


class Relay(Peer):
    name = "Bare relay"
    filters = False

    def command(self) -> list[object]:
        return [PROGRAMS / "bench_relay", self.port]
