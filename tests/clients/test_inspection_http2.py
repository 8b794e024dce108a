"""HTTP/2 on either side of an inspected tunnel."""
import sys
from pathlib import Path

from lab import Lab
from network import DOMAIN, Exchange

API = f"api.{DOMAIN}"
PEERS = Path(__file__).with_name("inspection_peers.py")
SECRET = "only-the-proxy-knows"


class Http2(Lab):
    settings = {"inspect": {"enabled": True}, "secrets": {"api": {"env": "API_KEY", "hosts": [API]}}}

    def setUp(self) -> None:
        super().setUp()
        self.env["API_KEY"] = SECRET
        self.site.routes[f"{API}/*"] = self.describe

    @staticmethod
    def describe(exchange: Exchange) -> None:
        exchange.reply(f"1.1 {exchange.path} {len(exchange.body())} {exchange.headers['Authorization']}".encode())

    def start_origin(self, kind: str) -> None:
        self.start([sys.executable, "-B", PEERS, kind, self.folder, "8443"])
        self.until("the origin to start", (self.folder / "ready").exists)

    def test_curl_and_its_origin_each_speak_either_version(self) -> None:
        self.start_origin("h2-origin")
        (self.work / "upload").write_bytes(bytes(3_000_000))
        run = f"hallpass run -q --secret api --allow 'POST {API}:443,8443/open/**' --"
        for client in ("1.1", "2"):
            for origin, port in (("1.1", 443), ("2", 8443)):
                with self.subTest(client=client, origin=origin):
                    curl = f"{run} curl -sS --http{client} --data-binary @upload -w ' %{{http_version}}' https://{API}:{port}"
                    outcome = self.shell(curl + "/open/a")
                    self.assertEqual(outcome.stdout, f"{origin} /open/a 3000000 Bearer {'x' * len(SECRET)} {client}",
                                     outcome.stderr)
                    self.assertIn("path_not_allowed", self.shell(curl + "/closed").stdout)

    def test_an_authority_of_another_host_is_refused(self) -> None:
        outcome = self.granted(f"curl -sS --http2 -H 'Host: www.{DOMAIN}' https://{API}/", f"GET .{DOMAIN}")
        self.assertIn("host_mismatch", outcome.stdout)
        self.assertEqual(self.site.requests, [])

    def test_h2load_has_each_of_its_streams_decided(self) -> None:
        self.start_origin("h2-origin")
        for port in (443, 8443):
            with self.subTest(port=port):
                # h2load knows no proxy, so a forwarder inside the run joins each of its connections to a tunnel.
                outcome = self.confined(f"""
                    socat TCP-LISTEN:9000,bind=127.0.0.1,fork "EXEC:hallpass connect {API} {port}" &
                    until ss -Hltn | grep -q :9000; do sleep 0.05; done
                    h2load -n 400 -c 2 -m 10 --connect-to 127.0.0.1:9000 https://{API}:{port}/open https://{API}:{port}/closed
                    """, f"GET {API}:{port}/open")
                self.assertIn("status codes: 200 2xx, 0 3xx, 200 4xx, 0 5xx", outcome.stdout, outcome.stderr)
                allowed = {"via": "inspect", "port": port, "verdict": "allow"}
                self.assertEqual(sum(allowed.items() <= record.items() for record in self.records()), 200)

    def test_grpc_calls_streams_and_statuses(self) -> None:
        self.start_origin("grpc-origin")
        outcome = self.granted(f"{sys.executable} -B {PEERS} grpc-client {API}:8443", f"POST {API}:8443/lab.Open/*")
        lines = outcome.stdout.splitlines()
        self.assertEqual(lines[:-1], ["echo True", "chat ONE", "chat TWO", "chat [] OK", "Open/FailLate early",
                                      "Open/FailLate DATA_LOSS late", "Open/Fail NOT_FOUND gone"], outcome.stderr)
        self.assertIn("Closed/Echo PERMISSION_DENIED", lines[-1])
        self.assert_recorded(via="inspect", path="/lab.Closed/Echo", reason="path_not_allowed")
