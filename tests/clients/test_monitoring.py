"""What an operator's tools get: promtool from metrics.listen, curl from admin.listen over TLS, and a summary."""
import json

from lab import Lab
from network import DOMAIN

WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"
TOKEN = "0123456789abcdef" * 2


class Monitoring(Lab):
    settings = {"metrics": {"listen": "127.0.0.1:9464"},
                "admin": {"listen": "0.0.0.0:9465", "tls": {"cert_file": "site.pem", "key_file": "site.key"},
                          "tokens": {"ci": {"file": "ci.token", "scope": "issue"}}},
                "alerts": {"rules": [{"when": "denials", "count": 2, "within": "60s", "action": "suspend"}]}}

    def setUp(self) -> None:
        super().setUp()
        (self.folder / "ci.token").write_text(TOKEN + "\n")
        self.site.publish(f"{WWW}/", bytes(5000))

    def probe(self) -> None:
        self.granted(f"curl -fsS http://{WWW}/ -o /dev/null; curl http://{API}/ http://{API}/", WWW)
        self.assert_recorded(type="grant", event="suspended")
        self.assert_recorded(type="alert")
        self.assert_recorded(type="close")

    def test_promtool_finds_no_fault_in_the_metrics(self) -> None:
        self.wrap("promtool")
        self.probe()
        outcome = self.shell("curl -fsS http://127.0.0.1:9464/metrics -o metrics; promtool check metrics <metrics")
        self.assertEqual((outcome.returncode, outcome.stdout + outcome.stderr), (0, ""))
        self.assertIn('reason="host_not_allowed",verdict="deny"} 2\n', (self.work / "metrics").read_text())

    def test_curl_issues_a_grant_and_follows_events_over_tls(self) -> None:
        self.serve()
        curl = f"curl -sS --resolve {API}:9465:127.0.0.1 -H 'Authorization: Bearer {TOKEN}'"
        events = self.work / "events"
        events.touch()
        self.start(["sh", "-c", f"exec {curl} -N 'https://{API}:9465/v1/events?after=0&type=grant' >{events}"])
        rules = [f"host-{number}.{DOMAIN}" for number in range(5000)]
        (self.work / "body").write_text(json.dumps({"task": "remote", "allow": rules}))
        issued = json.loads(self.shell(f"{curl} https://{API}:9465/v1/grants -d @body").stdout)
        self.assertEqual((issued["issued_by"], len(issued["allow"])), ("token:ci", len(rules)))
        self.until("the grant's event", lambda: rules[-1] in events.read_text())
        self.assertNotEqual(self.shell(f"{curl} -f http://{API}:9465/healthz").returncode, 0)

    def test_config_check_opens_the_key_and_the_tokens(self) -> None:
        self.assertEqual(self.shell("hallpass config check").returncode, 0)
        (self.folder / "root.key").replace(self.folder / "site.key")
        outcome = self.shell("hallpass config check")
        self.assertEqual(outcome.returncode, 2)
        self.assertIn("site.key: key values mismatch", outcome.stderr)

    def test_the_summary_tells_of_the_probing_and_its_end(self) -> None:
        self.probe()
        table = self.shell("hallpass audit summary --task client").stdout
        self.assertRegex(table, rf"{WWW}:80 +1 +0 +0 +\d+ B +5\.\d kB")
        self.assertRegex(table, rf"client +{API}:80 +host_not_allowed +2 ")
        self.assertRegex(table, r"client +g_\w+ +suspended +\d")
        self.assertEqual(self.shell("hallpass audit summary --task mistyped").returncode, 1)
