"""`hallpass console`, in Chromium and from the other clients that can reach a loopback port."""
import http.client
import json
import os
import re
import signal
from typing import Any
from urllib.parse import urlsplit

from browser import Browser
from lab import PROGRAM, Lab
from network import DOMAIN

WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


class Console(Lab):
    def setUp(self) -> None:
        super().setUp()
        self.start_server()
        self.start([PROGRAM, "console"])
        log = self.log = self.folder / "servers.log"
        self.until("the link", lambda: "Open this link" in log.read_text())
        self.link = re.findall(r"^http://127\.0\.0\.1:\d+/#\w+$", log.read_text(), re.MULTILINE)[0]
        self.address = urlsplit(self.link).netloc

    def start_server(self) -> None:
        self.start(["sh", "-c", 'echo $$ >"$1"; exec hallpass serve', "sh", self.folder / "server.pid"])
        self.until("the proxy to start", (self.folder / "state/admin.sock").exists)

    def command(self, words: str) -> Any:
        outcome = self.shell(f"hallpass {words} --json")
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        return json.loads(outcome.stdout)

    def as_task(self, grant: dict[str, Any], url: str, body: object = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(grant["proxy_url"].rpartition("@")[2], timeout=20)
        try:
            connection.request("POST" if body else "GET", url, json.dumps(body) if body else None,
                               {"Proxy-Authorization": f"Bearer {grant['token']}"})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()


class Guards(Console):
    def status(self, method: str, path: str, token: str = "", **fields: str) -> int:
        connection = http.client.HTTPConnection(self.address, timeout=20)
        self.addCleanup(connection.close)
        sent = {"Origin": f"http://{self.address}", "Authorization": f"Bearer {token}", **fields}
        connection.request(method, path, headers={name: value for name, value in sent.items() if value})
        self.reply = connection.getresponse()
        return self.reply.status

    def sign_in(self) -> str:
        self.assertEqual(self.status("POST", "/session", urlsplit(self.link).fragment), 200)
        self.assertIsNone(self.reply.getheader("Set-Cookie"))
        return str(json.load(self.reply)["token"])

    def test_the_link_works_once_and_only_its_session_sees_anything(self) -> None:
        code = urlsplit(self.link).fragment
        self.assertEqual(self.status("GET", "/"), 200)
        self.assertIn("default-src 'none'", self.reply.getheader("Content-Security-Policy", ""))
        for token in ("", code):
            for path in ("/v1/grants", "/v1/events"):
                self.assertEqual(self.status("GET", path, token), 401)
        session = self.sign_in()
        for token in ("", code, session):
            self.assertEqual(self.status("POST", "/session", token), 401)
        self.assertEqual(self.status("GET", "/v1/grants", session), 200)

    def test_another_host_or_origin_is_refused_even_with_the_session(self) -> None:
        session = self.sign_in()
        rebound = f"{WWW}:{urlsplit(self.link).port}"
        self.assertEqual(self.status("GET", "/", Host=rebound, Origin=""), 403)
        self.assertEqual(self.status("POST", "/v1/lockdown", session, Host=rebound, Origin=f"http://{rebound}"), 403)
        for origin in (f"http://{WWW}", "http://127.0.0.1:1", "null", ""):
            self.assertEqual(self.status("POST", "/v1/lockdown", session, Origin=origin), 403, origin)
        self.assertEqual(self.status("GET", "/v1/lockdown", session), 200)
        self.assertFalse(json.load(self.reply)["on"])

    def test_a_session_cannot_get_a_token(self) -> None:
        session, grant = self.sign_in(), self.command("grant create --task job")["id"]
        for path in ("/v1/grants", f"/v1/grants/{grant}/rotate", f"/v1/grants/{grant}%2frotate%3f/resume"):
            self.assertEqual(self.status("POST", path, session), 404, path)


class Page(Console):
    def setUp(self) -> None:
        super().setUp()
        self.site.publish(f"{WWW}/*", b"hello")
        self.grant = self.command(f"grant create --task builder --allow {WWW} --ttl 10m --delegation-depth 1")
        self.browser = Browser(self.folder / "profile", self.env)
        self.addCleanup(self.browser.close)
        self.browser.open(self.link)
        self.shows("#status", "Live")
        self.shows("#tasks strong", "builder")

    def tearDown(self) -> None:
        self.assertEqual(self.browser.complaints(), [])
        asked = {urlsplit(sent["request"]["url"]).netloc for sent in self.browser.seen("Network.requestWillBeSent")}
        self.assertEqual(asked, {self.address})

    def shows(self, selector: str, *texts: str) -> None:
        try:
            self.until(selector, lambda: self.browser.texts(selector) == list(texts))
        except AssertionError:
            self.assertEqual(self.browser.texts(selector), list(texts), self.browser.complaints())

    def reaches(self, host: str) -> bool:
        return self.as_task(self.grant, f"http://{host}/")[0] == 200

    def test_it_follows_tasks_and_decisions(self) -> None:
        self.as_task(self.grant, "http://hallpass.internal/v1/delegations", {"task": "helper", "allow": [WWW]})
        self.shows("#tasks .child strong", "helper")
        self.assertRegex(self.browser.texts("#tasks .left")[0], r"^[5-9]m \d\ds$")
        for host in (WWW, API, API):
            self.reaches(host)
        self.shows("#feed td:last-child", "host_not_allowed ×2", "allowed")
        self.shows(".figures dd", "2", "1", "2", "0")
        self.assertTrue(self.browser.texts("#chart rect.deny"))
        self.browser.click("#verdicts [value=allow]")
        self.shows("#feed .mono", f"{WWW}:80/")
        self.browser.type("#search", "api")
        self.shows("#no-decisions", "No decisions to show.")

        backgrounds = set()
        for scheme in ("light", "dark"):
            self.browser.prefer(scheme)
            backgrounds.add(self.browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        self.assertEqual(len(backgrounds), 2)

        self.assertEqual(self.browser.evaluate("location.hash"), "")
        self.browser.open(f"http://{self.address}/index.html")
        self.shows("#feed td:last-child", "host_not_allowed ×2", "allowed")
        self.browser.new_tab()
        self.browser.open(self.link)
        self.shows("#status", "Signed out")

    def test_it_goes_on_after_a_restart_without_repeating_a_record(self) -> None:
        self.reaches(API)
        self.shows("#feed td:last-child", "host_not_allowed")
        os.kill(int((self.folder / "server.pid").read_text()), signal.SIGTERM)
        self.shows("#status", "Reconnecting")
        self.until("the state directory to be free", lambda: "info: stopped" in self.log.read_text())
        self.start_server()
        self.grant = self.command(f"grant create --task second --allow {WWW}")
        self.reaches(WWW)
        self.shows("#tasks strong", "second", "builder")
        self.shows("#feed td:last-child", "allowed", "host_not_allowed")
        self.shows("#status", "Live")
        self.shows("#failure")

    def test_an_operator_approves_and_rejects_what_stays_text(self) -> None:
        self.site.publish(f"{API}/", b"hello")
        ask = "http://hallpass.internal/v1/approvals"
        self.as_task(self.grant, ask, {"allow": [API], "ttl": "5m", "why": MARKUP + "\u202e"})
        self.shows("#approvals blockquote", MARKUP + r"\u{202e}")
        self.browser.click(".approve")
        self.shows("#dialog .rules > *", API, "for 5m")
        self.assertEqual(self.browser.evaluate("document.querySelectorAll('main img, dialog img, b').length"), 0)
        self.assertFalse(self.reaches(API))
        self.browser.click("#confirm")
        self.shows("#approvals li")
        self.assertTrue(self.reaches(API))

        self.as_task(self.grant, ask, {"allow": [f"cdn.{DOMAIN}"], "why": "more"})
        self.shows("#approvals blockquote", "more")
        self.browser.click(".reject")
        self.assert_recorded(type="approval", event="rejected")
        approvals = self.command("audit summary --task builder")["approvals"]
        self.assertEqual([approval["state"] for approval in approvals], ["approved", "rejected"])

    def test_a_request_of_a_sub_agent_names_the_task_above_it(self) -> None:
        child = json.loads(self.as_task(self.grant, "http://hallpass.internal/v1/delegations", {"task": "helper"})[1])
        self.as_task(child, "http://hallpass.internal/v1/approvals", {"allow": [WWW], "ttl": "5m", "why": "docs"})
        self.shows("#approvals .rules > *", WWW, "for 5m, as a sub-agent of builder")

    def test_an_operator_suspends_resumes_locks_down_and_revokes(self) -> None:
        self.browser.click(".suspend")
        self.shows("#tasks .pill", "suspended")
        self.assertFalse(self.reaches(WWW))
        self.browser.click(".resume")
        self.shows("#tasks .pill")
        self.assertTrue(self.reaches(WWW))

        for label, open_afterwards in (("Lift lockdown", False), ("Lock down", True)):
            self.browser.click("#lockdown")
            self.browser.click("#confirm")
            self.shows("#lockdown", label)
            self.assertEqual(self.reaches(WWW), open_afterwards)

        self.browser.click(".revoke")
        self.browser.click("#cancel")
        self.assertTrue(self.reaches(WWW))
        self.browser.click(".revoke")
        self.browser.click("#confirm")
        self.shows("#tasks li")
        self.assertFalse(self.reaches(WWW))
