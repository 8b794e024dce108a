"""A body is read before it is judged, however it is framed or packed, and within its family's memory."""
import gzip
import hashlib
import json
import socket
import subprocess
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from hoarding import Hoarder
from lab import Lab
from network import DOMAIN, Exchange

API = f"api.{DOMAIN}"
MIB = 1 << 20


def call(tool: str, size: int = 0) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "params": {"arguments": {"text": "x" * size}, "name": tool},
                       "method": "tools/call"}).encode()


def zstd(content: bytes) -> bytes:
    return subprocess.run(["zstd", "-c"], input=content, capture_output=True, check=True).stdout


class Bodies(Lab):
    settings = {"inspect": {"enabled": True}, "timeouts": {"request": "3s"}}

    def setUp(self) -> None:
        super().setUp()
        self.got: list[str] = []
        self.site.routes[f"{API}/mcp"] = self.take
        self.serve()
        grant = json.loads(self.output(f"hallpass grant create --task t --allow 'mcp:tool=get_* {API}/mcp' --json"))
        self.env |= grant["env"]
        self.hoarder = self.enterContext(Hoarder(("127.0.0.1", urlsplit(grant["proxy_url"]).port or 0), grant["token"]))

    def take(self, exchange: Exchange) -> None:
        self.got.append(hashlib.sha256(exchange.body()).hexdigest())
        exchange.reply(b"{}", "application/json")

    def post(self, body: bytes, flags: str = "", scheme: str = "https") -> str:
        """The reason for which it was refused, or the status."""
        file = self.work / hashlib.sha256(body).hexdigest()
        if not file.exists():
            file.write_bytes(body)
        return self.output(f"curl -sS -o /dev/null -w '%header{{hallpass-reason}} %{{http_code}}' {flags} "
                           f"-H 'Content-Type: application/json' --data-binary @{file} {scheme}://{API}/mcp").split()[0]

    def begin(self, fields: str) -> socket.socket:
        peer = self.hoarder.enter_context(socket.create_connection(self.hoarder.proxy, timeout=20))
        peer.sendall(f"POST http://{API}/mcp HTTP/1.1\r\nHost: {API}\r\nContent-Type: application/json\r\n"
                     f"Proxy-Authorization: Bearer {self.hoarder.token}\r\n{fields}\r\n\r\n".encode())
        return peer

    def assert_got(self, *bodies: bytes) -> None:
        self.assertEqual(self.got, [hashlib.sha256(body).hexdigest() for body in bodies])
        self.assertEqual(len(self.site.requests), len(bodies))

    def test_every_framing_is_judged_by_its_last_bytes_and_arrives_whole(self) -> None:
        allowed, refused = call("get_file", 1_500_000), call("put_file", 1_500_000)
        chunked = "-H 'Transfer-Encoding: chunked'"
        ways = [("--http1.1 -H Expect:", "https"), ("--http1.1 -H 'Expect: 100-continue'", "https"),
                ("--http2", "https"), (f"--http1.1 {chunked}", "https"), (f"--http2 {chunked}", "https"),
                ("", "http"), (chunked, "http")]
        for flags, scheme in ways:
            self.assertEqual(self.post(allowed, flags, scheme), "200", flags)
            self.assertEqual(self.post(refused, flags, scheme), "action_not_allowed", flags)
        self.assert_got(*[allowed] * len(ways))

    def test_packed_content_is_read_unpacked_and_sent_as_it_came(self) -> None:
        sent = []
        packers: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd}
        for coding, pack in packers.items():
            flag, packed = f"-H 'Content-Encoding: {coding}'", pack(call("get_file", 300_000))
            self.assertEqual(self.post(packed, flag), "200", coding)
            self.assertEqual(self.post(pack(call("put_file", 300_000)), flag), "action_not_allowed", coding)
            for unsound in (packed[:-3], packed + pack(b" "), call("get_file"), pack(call("get_file", 33 * MIB))):
                self.assertEqual(self.post(unsound, flag), "action_unreadable", coding)
            sent.append(packed)
        for coding in ("br", "gzip, gzip"):
            self.assertEqual(self.post(call("get_file"), f"-H 'Content-Encoding: {coding}'"), "action_unreadable")
        self.assert_got(*sent)

    def test_a_body_may_be_32_mib_and_several_take_turns(self) -> None:
        largest = call("get_file", 32 * MIB - len(call("get_file")))
        self.assertEqual(self.post(largest, "-H 'Transfer-Encoding: chunked'"), "200")
        with ThreadPoolExecutor() as pool:
            self.assertEqual(list(pool.map(self.post, [largest] * 3)), ["200"] * 3)
        self.assertEqual(self.post(largest + b" ", "-H 'Transfer-Encoding: chunked'"), "action_unreadable")
        self.assertIn(b"action_unreadable", self.begin(f"Content-Length: {32 * MIB + 1}").recv(4096))
        self.assert_got(*[largest] * 4)

    def test_large_bodies_of_unknown_length_take_turns_too(self) -> None:
        large = call("get_file", 17 * MIB)
        for body, flag in ((large, "Transfer-Encoding: chunked"), (gzip.compress(large), "Content-Encoding: gzip")):
            self.assertEqual(self.post(body, f"-H '{flag}'"), "200")
            with ThreadPoolExecutor() as pool:
                self.assertEqual(list(pool.map(self.post, [body] * 4, [f"-H '{flag}'"] * 4)), ["200"] * 4)

    def test_bodies_that_are_announced_count_against_the_familys_memory(self) -> None:
        peers = [self.begin(f"Content-Length: {25 * MIB}\r\nExpect: 100-continue") for _ in range(2)]
        self.assertEqual([Hoarder.status(peer) for peer in peers], [100, 100])
        third = self.begin(f"Content-Length: {25 * MIB}\r\nExpect: 100-continue")
        third.settimeout(0.3)
        self.assertRaises(TimeoutError, third.recv, 1)
        peers[0].close()
        third.settimeout(20)
        self.assertEqual(Hoarder.status(third), 100)

    def test_a_body_that_stalls_reaches_nobody_and_its_record_replays(self) -> None:
        peer = self.begin("Content-Length: 1000")
        peer.sendall(call("get_file"))
        self.assertEqual(Hoarder.status(peer), 408)
        self.assert_recorded(host=API, reason="request_timeout")
        self.assertNotIn(API, self.dns.names)
        self.output("hallpass audit replay")

    def test_a_stream_that_is_read_only_for_the_record_is_not_held_up(self) -> None:
        def converse(exchange: Exchange) -> None:
            first = exchange.rfile.read(int(exchange.rfile.readline(), 16))
            exchange.reply(first)
        self.site.routes[f"{API}/mcp"] = converse
        issued = self.output(f"hallpass grant create --task observed --allow {API} --inspect --json")
        self.hoarder.token = json.loads(issued)["token"]
        peer = self.begin("Transfer-Encoding: chunked")
        peer.sendall(b'9\r\n{"a": 1}\n\r\n')
        self.assertEqual(Hoarder.status(peer), 200)
        self.assertEqual(peer.recv(100), b'{"a": 1}\n')
        self.output("hallpass audit replay")

    def test_a_revocation_ends_a_request_that_is_being_read(self) -> None:
        peer = self.begin("Content-Length: 1000\r\nExpect: 100-continue")
        self.assertEqual(Hoarder.status(peer), 100)
        self.output("hallpass grant revoke --task t")
        self.assertIn(b"grant_revoked", peer.recv(4096))

    def test_a_list_that_comes_packed_is_filtered_too(self) -> None:
        tools = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "get_file"}, {"name": "put_file"}]}}

        def answer(exchange: Exchange) -> None:
            exchange.body()
            packed = gzip.compress(json.dumps(tools).encode())
            exchange.begin(200, {"Content-Type": "application/json", "Content-Encoding": "gzip",
                                 "Content-Length": str(len(packed))})
            exchange.wfile.write(packed)
        self.site.routes[f"{API}/mcp"] = answer
        asked = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        listed = self.output(f"curl -sS --compressed --json '{asked}' https://{API}/mcp")
        self.assertEqual(json.loads(listed)["result"]["tools"], [{"name": "get_file"}])
