"""Inspection under a ceiling, and behind another proxy."""
import json

from lab import PROGRAM, Lab
from network import DOMAIN, ORIGIN, Exchange

API = f"api.{DOMAIN}"
SECRET = "only-the-proxy-knows"


class Policy(Lab):
    def setUp(self) -> None:
        super().setUp()
        self.shown: list[str] = []
        self.site.routes[f"{API}/*"] = self.greet

    def greet(self, exchange: Exchange) -> None:
        self.shown.append(exchange.headers["Authorization"])
        exchange.reply(b"hello")

    def test_a_ceiling_with_a_path_admits_only_rules_within_it(self) -> None:
        self.settings = {"policy": {"internal": [{"networks": [ORIGIN]}], "ceiling": [f"GET {API}/open/**"]}}
        self.configure()
        for rule, answer in ((f"GET {API}/open/*", "hello"), (API, "policy.ceiling"),
                             (f"{API}/open/*", "policy.ceiling")):
            outcome = self.confined(f"curl -sS https://{API}/open/a", rule)
            self.assertIn(answer, outcome.stdout + outcome.stderr)
        self.assertEqual(self.site.requests, [f"{API}/open/a"])

    def test_a_secret_reaches_its_origin_through_an_upstream_proxy(self) -> None:
        outer = self.folder / "outer.json"
        outer.write_text(self.configure().read_text().replace('"state"', '"outer"'))
        self.start([PROGRAM, "serve", "--config", outer])
        self.until("the outer proxy to start", (self.folder / "outer/admin.sock").exists)
        issued = self.shell(f"hallpass grant create --config {outer} --task inner --allow {API} --json")
        grant = json.loads(issued.stdout)
        self.settings = {"upstream_proxy": {"url": grant["proxy_url"], "send": "name"}}
        self.configure()
        self.env["KEY"] = SECRET
        for version in ("1.1", "2"):
            outcome = self.shell(f"hallpass run --allow 'GET {API}' --secret KEY={API} -- "
                                 f"curl -sS --http{version} https://{API}/a https://{API}/b")
            self.assertEqual(outcome.stdout, "hellohello", outcome.stderr)
        self.assertEqual(self.shown, [f"Bearer {SECRET}"] * 4)
        log = self.folder / "outer/audit"
        self.assertIn('"via":"connect"', "".join(file.read_text() for file in log.glob("*.jsonl")))
