"""The audit log's disk hangs or fails, or the server is killed. A hang lasts until the test ends it."""
import contextlib
import http.client
import json
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bad_disk import OPENS, RENAMES, SYNCS, WRITES, injected, unpaired
from lab import PROGRAM, Lab
from network import DOMAIN, Exchange

API, INSPECTED = f"api.{DOMAIN}", f"inspected.{DOMAIN}"
HANG = "delay_enter=100s"


class Disks(Lab):
    audit: dict[str, Any] = {}
    threads = 1

    def configure(self) -> Path:
        self.settings = {"listen": "127.0.0.1:3128", "threads": self.threads, "audit": self.audit,
                         "inspect": {"enabled": True, "upstream_ca_file": str(self.authority.root)}}
        return super().configure()

    def setUp(self) -> None:
        super().setUp()
        self.log = self.folder / "state/audit"
        self.site.publish(f"{API}/*", b"page")
        self.site.publish(f"{INSPECTED}/*", b"page")
        self.restart()
        self.grant = self.issue()

    def restart(self) -> None:
        self.server = self.start([PROGRAM, "serve"])
        self.until("the server to be ready", self.is_ready)

    def is_ready(self) -> bool:
        return self.shell("hallpass health").returncode == 0

    def issue(self) -> dict[str, Any]:
        rules = f"--allow {API} --allow 'GET {INSPECTED}/**'"
        grant: dict[str, Any] = json.loads(self.output(f"hallpass grant create --task job {rules} --json"))
        return grant

    def tearDown(self) -> None:
        self.server.terminate()
        self.assertEqual(self.server.wait(60), 0)
        self.assertEqual(unpaired(self.records()), [])
        self.output("hallpass audit verify")

    def faulty(self, calls: str, fault: str, *names: str) -> AbstractContextManager[None]:
        files = [self.log / name for name in names] or [max(self.log.glob("*.jsonl"))]
        return injected(self.server.pid, calls, fault, files)

    def dial(self) -> socket.socket:
        proxy = urlsplit(self.grant["proxy_url"])
        return self.enterContext(socket.create_connection((proxy.hostname, proxy.port), timeout=20))

    def ask(self, line: str, host: str = API, peer: socket.socket | None = None) -> socket.socket:
        token = "" if peer else f"Proxy-Authorization: Bearer {self.grant['token']}\r\n"
        peer = peer or self.dial()
        peer.sendall(f"{line} HTTP/1.1\r\nHost: {host}\r\n{token}\r\n".encode())
        return peer

    def status(self, peer: socket.socket, method: str = "GET") -> str:
        reply = http.client.HTTPResponse(peer, method=method)
        reply.begin()
        reply.read()
        return f"{reply.status} {reply.headers.get('Hallpass-Reason', '')}".strip()

    def get(self, path: str = "/") -> socket.socket:
        return self.ask(f"GET http://{API}{path}")

    def tunnel(self, host: str = API) -> socket.socket:
        peer = self.ask(f"CONNECT {host}:443", f"{host}:443")
        self.assertEqual(self.status(peer, "HEAD"), "200")
        context = ssl.create_default_context(cadata=self.grant["ca"] + self.authority.root.read_text())
        return self.enterContext(context.wrap_socket(peer, server_hostname=host, suppress_ragged_eofs=False))

    def assert_carries(self, tunnel: socket.socket) -> None:
        self.assertEqual(self.status(self.ask("GET /through", peer=tunnel)), "200")

    def assert_waits(self, *peers: socket.socket) -> None:
        self.assertEqual(select.select(peers, [], [], 0.3)[0], [])

    def assert_reset(self, peer: socket.socket) -> None:
        # Below TLS, which would also report a clean end as a fault.
        with self.assertRaises(ConnectionResetError):
            while socket.socket.recv(peer, 65536):
                pass

    def check_requests_wait_and_are_cut(self, calls: str) -> None:
        cuts: list[tuple[str, Callable[[], object]]] = [
            ("grant_revoked", lambda: self.start([PROGRAM, "grant", "revoke", self.grant["id"]])),
            ("grant_suspended", lambda: self.start([PROGRAM, "grant", "suspend", self.grant["id"]])),
            ("lockdown", lambda: self.start([PROGRAM, "lockdown", "on"]))]
        for reason, cut in cuts:
            self.grant = self.issue()
            tunnel, inspected = self.tunnel(), self.tunnel(INSPECTED)
            self.assertEqual(self.status(self.ask("GET /", INSPECTED, inspected)), "200")
            with self.faulty(calls, HANG):
                waiting = [self.get("/late"), self.ask(f"CONNECT {API}:443", f"{API}:443"),
                           self.ask("GET /late", INSPECTED, inspected)]
                self.assert_waits(*waiting)
                self.assert_carries(tunnel)
                self.output("hallpass health --live")
                cut()
                for peer in (tunnel, *waiting):
                    self.assert_reset(peer)
            self.until("the server to be ready", self.is_ready)
            self.assert_recorded(type="close", end=reason, status=None)
        self.assertEqual([request for request in self.site.requests if request.endswith("/late")], [])

    def check_failure_is_survived(self, calls: str, *names: str) -> None:
        ending, lasting = self.tunnel(), self.tunnel()
        with self.faulty(calls, "error=EIO", *names):
            ending.close()
            self.until("a refusal", lambda: self.status(self.get()) == "503 audit_unavailable")
            served = len(self.site.requests)
            self.assertEqual(self.status(self.get()), "503 audit_unavailable")
            self.assertEqual(len(self.site.requests), served)
            self.assert_carries(lasting)
        self.until("a reply", lambda: self.status(self.get()) == "200")
        self.assert_recorded(event="recovered")
        lasting.close()


class Hangs(Disks):
    def test_a_request_goes_on_once_its_record_is_written(self) -> None:
        with self.faulty(WRITES, HANG):
            allowed, denied = self.get(), self.ask(f"GET http://other.{DOMAIN}/", f"other.{DOMAIN}")
            self.assert_waits(allowed, denied)
            self.assertEqual(self.site.requests, [])
        self.assertEqual((self.status(allowed), self.status(denied)), ("200", "403 host_not_allowed"))

    def test_waiting_requests_are_cut(self) -> None:
        self.check_requests_wait_and_are_cut(WRITES)

    def test_a_long_one_refuses_requests(self) -> None:
        with self.faulty(WRITES, HANG):
            self.assertEqual(self.status(self.get()), "503 audit_unavailable")
            self.assertFalse(self.is_ready())
        self.assert_recorded(type="close", end="audit_unavailable")
        self.assertEqual(self.site.requests, [])
        self.until("a reply", lambda: self.status(self.get()) == "200")

    def test_no_request_waits_for_a_sync_or_a_checkpoint(self) -> None:
        others = ("checkpoint.new", "leaves", "unfinished")
        for calls, names in [(SYNCS, ()), (WRITES, others), (SYNCS, others), (OPENS, others), (RENAMES, others)]:
            with self.faulty(calls, HANG, *names):
                for _ in range(6):
                    self.assertEqual(self.status(self.get()), "200")
                    time.sleep(0.25)
                self.output("hallpass grant list")


class Failures(Disks):
    threads = 3

    def test_of_each_call(self) -> None:
        self.check_failure_is_survived(WRITES)
        self.check_failure_is_survived(SYNCS)
        self.check_failure_is_survived(RENAMES, "checkpoint.new")


class SyncAlways(Disks):
    audit = {"sync": "always"}
    threads = 2

    def test_waiting_requests_are_cut(self) -> None:
        self.check_requests_wait_and_are_cut(SYNCS)

    def test_an_allow_that_was_not_synced_is_refused_and_closed(self) -> None:
        with self.faulty(SYNCS, "error=EIO"):
            self.assertEqual(self.status(self.get()), "503 audit_unavailable")
        self.assert_recorded(type="close", end="audit_unavailable")
        self.assertEqual(self.site.requests, [])

    def test_a_close_that_was_not_synced_is_not_repeated(self) -> None:
        self.check_failure_is_survived(SYNCS)


class Rotation(Disks):
    audit = {"file_size": "1MiB"}

    def test_tunnels_go_on_while_the_next_file_does_not_open(self) -> None:
        tunnel, client = self.tunnel(), self.dial()
        request = (f"GET http://{API}/{'a' * 1000} HTTP/1.1\r\nHost: {API}\r\n"
                   f"Proxy-Authorization: Bearer {self.grant['token']}\r\n\r\n").encode()
        with self.faulty(OPENS, HANG, *(f"{seq:020}.jsonl" for seq in range(1000, 2000))):
            for _ in range(1000):
                client.sendall(request)
                if not select.select([client], [], [], 2)[0]:
                    break
                self.assertEqual(self.status(client), "200")
            else:
                self.fail("no request waited for the rotation")
            self.assert_carries(tunnel)
        self.assertEqual(self.status(client), "200")
        self.assertEqual(len(list(self.log.glob("*.jsonl"))), 2)
        tunnel.close()


class Crash(Disks):
    def endless(self, exchange: Exchange) -> None:
        """A body that only the end of the connection delimits."""
        exchange.begin(200, {"Connection": "close"})
        exchange.wfile.write(bytes(5000))
        exchange.rfile.read()

    def socks(self) -> socket.socket:
        peer, token = self.dial(), self.grant["token"].encode()
        target = b"\5\1\0\3%c%s%s" % (len(API), API.encode(), struct.pack(">H", 80))
        for message in (b"\5\1\2", b"\1\1u%c%s" % (len(token), token), target):
            peer.sendall(message)
            self.assertEqual(peer.recv(100)[1], 2 if message == b"\5\1\2" else 0)
        return peer

    def test_clients_are_reset_and_the_next_start_closes_their_decisions(self) -> None:
        self.site.routes = {f"{host}/endless": self.endless for host in (API, INSPECTED)}
        peers = [self.get("/endless"), self.ask("GET /endless", peer=self.tunnel()),
                 self.ask("GET /endless", peer=self.socks()),
                 self.ask("GET /endless", INSPECTED, self.tunnel(INSPECTED))]
        for peer in peers:
            self.assertIn(b" 200 ", peer.recv(100))

        def has_noted_all() -> bool:
            lines = (self.log / "unfinished").read_text().split("\n")[1:-1]
            return len({line["decision"] for line in map(json.loads, lines) if line.get("bytes_down", 0) >= 5000}) >= 4
        self.until("the progress to be noted", has_noted_all)
        for _ in range(2):
            self.server.kill()
            self.server.wait()
            self.restart()
        for peer in peers:
            self.assert_reset(peer)
        closes = [record for record in self.records() if record.get("end") == "crashed"]
        self.assertTrue(all(close["lower_bound"] and close["task"] == "job" for close in closes), closes)
        self.assertEqual(sum(5000 <= close["bytes_down"] < 20000 for close in closes), 4, closes)
        self.assertIn("at least", self.output("hallpass audit summary"))
        self.assertIn("down>=", self.output("hallpass audit search --reason crashed"))
        self.output(f"hallpass audit prove {closes[0]['decision']}")

    def test_an_orderly_close_delivers_what_the_client_has_not_read(self) -> None:
        self.site.routes = {f"{API}/": lambda exchange: exchange.reply(bytes(300_000))}
        peer = self.dial()
        peer.sendall(f"GET http://{API}/ HTTP/1.1\r\nHost: {API}\r\nConnection: close\r\n"
                     f"Proxy-Authorization: Bearer {self.grant['token']}\r\n\r\n".encode())
        self.assert_recorded(type="close", end="done")
        with contextlib.closing(peer.makefile("rb")) as reply:
            self.assertTrue(reply.read().endswith(b"\r\n\r\n" + bytes(300_000)))
