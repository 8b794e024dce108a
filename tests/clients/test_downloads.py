"""Clients that fetch a URL."""
import hashlib
import random
import time

from lab import Lab, documented
from network import DOMAIN, Exchange, call

WWW, CDN, API = (f"{name}.{DOMAIN}" for name in ("www", "cdn", "api"))
CONTENT = random.Random(1).randbytes(2_000_000)


class Download(Lab):
    def setUp(self) -> None:
        super().setUp()
        self.site.publish(f"{WWW}/file", CONTENT)

    def assert_downloaded(self) -> None:
        self.assertEqual(hashlib.sha256((self.work / "file").read_bytes()).digest(), hashlib.sha256(CONTENT).digest())
        (self.work / "file").unlink()

    def check(self, line: str, shows: str, via: str = "connect") -> None:
        self.assert_denied(self.granted(line, CDN), WWW, shows)
        (self.work / "file").unlink(missing_ok=True)
        self.assert_works(self.granted(line, WWW), WWW, via)
        self.assert_downloaded()


class CommandLine(Download):
    def test_curl(self) -> None:
        self.check(documented("curl"), "403")

    def test_curl_over_socks5(self) -> None:
        self.check(documented("curl over SOCKS5"), "SOCKS5", via="socks5")

    def test_wget(self) -> None:
        self.check(documented("wget"), "host_not_allowed")

    def test_wget_without_tls(self) -> None:
        self.check(documented("wget").replace("https:", "http:"), "host_not_allowed", via="http")

    def test_a_redirect_does_not_lead_out_of_the_grant(self) -> None:
        moved = {"Location": f"https://{WWW}/file", "Content-Length": "0"}
        self.site.routes[f"{CDN}/file"] = lambda exchange: exchange.begin(302, moved)
        line = documented("curl").replace(WWW, CDN)
        self.assert_denied(self.granted(line, CDN), WWW, "403")
        self.assert_works(self.granted(line, CDN, WWW), WWW)
        self.assert_downloaded()

    def test_python_requests(self) -> None:
        self.check(documented("Python requests") + " >file", "host_not_allowed")


class Java(Download):
    def setUp(self) -> None:
        super().setUp()
        store = self.folder / "roots.p12"
        call("keytool", "-importcert", "-noprompt", "-file", self.roots, "-keystore", store, "-storepass", "public")
        # The handshake succeeds only if hallpass adds to this variable and does not replace it.
        self.env["JAVA_TOOL_OPTIONS"] = (
            f"-XX:TieredStopAtLevel=1 -Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=public")
        (self.work / "Fetch.java").write_text("""
            import java.net.URI;
            import java.net.http.*;
            import java.nio.file.Path;

            class Fetch {
              public static void main(String[] arguments) throws Exception {
                var request = HttpRequest.newBuilder(URI.create(arguments[0])).build();
                var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofFile(Path.of("file")));
                System.exit(reply.statusCode() == 200 ? 0 : 1);
              }
            }""")

    def test_http_client_under_run(self) -> None:
        self.assert_denied(self.confined(documented("Java's HttpClient"), CDN), WWW, "Tunnel failed, got: 403")
        self.assert_works(self.confined(documented("Java's HttpClient"), WWW), WWW)
        self.assert_downloaded()

    def test_with_a_token_it_comes_to_the_proxy_and_does_not_print_the_token(self) -> None:
        outcome = self.granted(documented("Java's HttpClient"), WWW)
        self.assertNotEqual(outcome.returncode, 0)
        self.assertRegex(outcome.stderr, "trustStore.* -Dhttps.proxyHost")
        self.assertNotIn("hp_", outcome.stderr)
        self.assertEqual(self.site.requests, [])


class Chromium(Lab):
    def setUp(self) -> None:
        super().setUp()
        store = f"sql:{self.make('home/.pki/nssdb')}"
        call("certutil", "-d", store, "-N", "--empty-password")
        call("certutil", "-d", store, "-A", "-t", "C,,", "-n", "root", "-i", self.roots)
        self.wrap("chromium", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
                  "--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings",
                  "--disable-extensions", "--disable-breakpad", "--disable-domain-reliability",
                  "--disable-features=NetworkTimeServiceQuerying,OptimizationHints,Translate")

    def test_a_page_loads_the_allowed_script_and_not_the_other(self) -> None:
        page = f"""<body data-notes="page">
            <script>note = text => document.body.dataset.notes += ' ' + text</script>
            <script src="https://{CDN}/a.js" onerror="note('failed')"></script>
            <script src="https://{API}/a.js" onerror="note('failed')"></script>"""
        self.site.publish(f"{WWW}/", page.encode(), "text/html")
        self.site.publish(f"{CDN}/a.js", b"note('cdn')", "text/javascript")
        self.site.publish(f"{API}/a.js", b"note('api')", "text/javascript")
        outcome = self.confined(documented("Chromium"), WWW, CDN)
        self.assert_works(outcome, WWW)
        self.assertIn('data-notes="page cdn failed"', outcome.stdout)
        self.assert_kept_from(API)


class ModelReply(Lab):
    settings = {"timeouts": {"request": "2s", "dns": "2s", "connect": "2s", "drain": "2s"}}
    silence = 3

    def stream(self, exchange: Exchange) -> None:
        """Goes on only when the client has the first event, so a proxy that buffers fails."""
        prompt = exchange.body()
        exchange.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        exchange.chunk(b"data: %s\n\n" % prompt)
        events = self.work / "events"
        self.until("the first event to arrive", lambda: prompt in events.read_bytes())
        time.sleep(self.silence)
        exchange.chunk(b"data: [DONE]\n\n")
        exchange.chunk(b"")

    def check(self, line: str, via: str) -> None:
        self.site.routes[f"{API}/v1/messages"] = self.stream
        (self.work / "prompt.json").write_text('{"stream": true}')
        self.assert_denied(self.granted(line, WWW), API, "403")
        self.assert_works(self.granted(line + " >events", API), API, via)
        self.assertEqual((self.work / "events").read_text(), 'data: {"stream": true}\n\ndata: [DONE]\n\n')

    def test_a_silence_longer_than_every_timeout_but_idle_ends_no_tunnel(self) -> None:
        self.check(documented("A streamed model reply"), "connect")

    def test_nor_a_plain_request(self) -> None:
        self.check(documented("A streamed model reply").replace("https:", "http:"), "http")
