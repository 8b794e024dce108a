"""The certificates that an operator gives to inspection, and what is said when one is wrong."""
from typing import Any

from lab import Lab
from network import DOMAIN, ORIGIN

API = f"api.{DOMAIN}"
NEW = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"


class Certificates(Lab):
    def setUp(self) -> None:
        super().setUp()
        self.shell(f"""
            {NEW} -subj /CN=Top -keyout top.key -out top.pem
            {NEW} -subj /CN=Middle -keyout middle.key -out middle.pem -CA top.pem -CAkey top.key
            """).check_returncode()
        self.site.routes[f"{API}/"] = self.site.routes[f"{ORIGIN}/"] = lambda exchange: exchange.reply(b"hello")

    def inspect(self, **files: str) -> None:
        section: dict[str, Any] = {key: str(self.work / name) for key, name in files.items()}
        self.settings = {"inspect": {"enabled": True, **section}}
        self.configure()

    def certify_site(self, name: str, days: int = 2) -> None:
        (self.work / "extensions").write_text(f"subjectAltName={name}\n")
        self.shell(f"""
            openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=Site -keyout site.key |
              openssl x509 -req -days {days} -CA middle.pem -CAkey middle.key -extfile extensions -out site.pem
            """).check_returncode()
        self.authority.context.load_cert_chain(self.work / "site.pem", self.work / "site.key")

    def fetch(self, host: str = API) -> str:
        outcome = self.shell(f"hallpass run --allow 'GET {host}' -- curl -sS https://{host}/")
        return outcome.stdout + outcome.stderr

    def test_an_issuing_ca_is_trusted_without_its_root_for_a_name_or_an_address(self) -> None:
        self.inspect(upstream_ca_file="middle.pem")
        self.certify_site(f"DNS:{API},IP:{ORIGIN}")
        for host in (API, ORIGIN):
            self.assertIn("hello", self.fetch(host))

    def test_the_summary_counts_the_requests_and_not_their_tunnel(self) -> None:
        self.assertIn(f"reached {API}:443\n", self.fetch())
        refused = self.shell(f"hallpass run --allow 'GET {API}' -- curl -sS -d data https://{API}/")
        self.assertIn(f"reached nothing\nhallpass: denied {API}:443: method_not_allowed\n", refused.stderr)

    def test_the_operator_is_told_why_an_origin_was_not_trusted(self) -> None:
        for trusted, name, days, cause in (("middle.pem", API, -1, "certificate has expired"),
                                           ("middle.pem", f"www.{DOMAIN}", 2, "hostname mismatch"),
                                           ("top.pem", API, 2, "unable to get local issuer certificate")):
            with self.subTest(cause=cause):
                self.inspect(upstream_ca_file=trusted)
                self.certify_site(f"DNS:{name}", days)
                shown = self.fetch()
                self.assertIn(f"reached nothing\nhallpass: failed {API}:443: upstream_tls_failed\n", shown)
                self.assertIn(f"TLS with {API}:443 failed: {cause}", shown)
        self.assertEqual(self.site.requests, [])

    def test_a_ca_that_no_client_would_accept_is_refused(self) -> None:
        self.shell("""
            cat top.pem middle.pem >reversed.pem
            openssl x509 -in top.pem -key top.key -days -1 -out expired.pem
            """).check_returncode()
        for file, fault in (("reversed.pem", "certificate 2 did not issue"), ("expired.pem", "1 has expired")):
            self.inspect(ca_file=file, ca_key_file="top.key")
            outcome = self.shell("hallpass serve", 20)
            self.assertNotEqual(outcome.returncode, 0)
            self.assertIn(fault, outcome.stderr)
