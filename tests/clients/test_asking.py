"""Requests that wait for an operator: by every way in, on a terminal, in the console, under `run` and in a fleet."""
import gzip
import hashlib
import http.server
import json
import re
import shlex
import signal
import subprocess
import threading
import time
from typing import Any

from browser import Browser
from database import ADDRESS, Database, program
from hosting import GIT, serve_repositories
from lab import PROGRAM, Lab
from network import DOMAIN, ORIGIN, Exchange
from terminal import Terminal

WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"
MCP = f"https://{API}/mcp"
ASK_TO_DELETE = f"--allow 'mcp:tool {API}/mcp' --ask 'mcp:tool=delete_* {API}/mcp'"
INSPECT = {"inspect": {"enabled": True, "upstream_ca_file": "root.pem"}}

Json = dict[str, Any]
Client = subprocess.Popen[str]


def tool_call(tool: str, **arguments: object) -> str:
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call",
                       "params": {"name": tool, "arguments": arguments}}, ensure_ascii=False)


def greet(exchange: Exchange) -> None:
    exchange.body()
    exchange.reply(b"hello")


class Holding(Lab):
    settings: Json = INSPECT

    def setUp(self) -> None:
        super().setUp()
        for host in (WWW, API):
            self.site.routes[f"{host}/*"] = greet

    def start_server(self, flags: str = "", state: str = "state") -> subprocess.Popen[bytes]:
        server = self.start([PROGRAM, "serve", *shlex.split(flags)])
        health = f"hallpass health --state-dir {self.folder / state}"
        self.until("the proxy", lambda: self.shell(health).returncode == 0)
        return server

    def command(self, words: str) -> Any:
        return json.loads(self.output(f"hallpass {words} --json"))

    def grant(self, flags: str) -> Json:
        self.serve()
        return dict(self.command(f"grant create --task agent {flags}"))

    def send(self, grant: Json, url: str, *flags: str, scheme: str = "http") -> Client:
        roots = self.work / "roots.pem"
        if not roots.exists():
            roots.write_text(self.roots.read_text() + grant.get("ca", ""))
        proxy = grant["proxy_url"].replace("http", scheme, 1)
        client = subprocess.Popen(["curl", "-siS", "--cacert", roots, "-x", proxy, *flags, url], env=self.env,
                                  stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.addCleanup(client.communicate)
        self.addCleanup(client.kill)
        return client

    def call(self, grant: Json, body: str, *flags: str) -> Client:
        return self.send(grant, MCP, "-H", "Content-Type: application/json", "--data-binary", body, *flags)

    def pending(self, count: int, flags: str = "") -> list[Json]:
        found: list[Json] = []

        def look() -> bool:
            found[:] = self.command(f"approval list {flags}")["items"]
            return len(found) == count

        self.until(f"{count} pending", look)
        return found

    def answer(self, verb: str, question: Json, flags: str = "") -> None:
        self.command(f"approval {verb} {question['id']} {flags}")

    def assert_gets(self, client: Client, text: str = "hello") -> None:
        self.assertIn(text, client.communicate(timeout=20)[0])

    def hang_up(self, client: Client, flags: str = "") -> Json:
        self.pending(1, flags)
        client.kill()
        self.until("the client to be missed", lambda: self.pending(1, flags)[0].get("client_left"))
        return self.pending(1, flags)[0]


class Requests(Holding):
    settings = {**INSPECT, "timeouts": {"request": "1s", "idle": "1s", "connect": "1s"}}

    def test_every_way_in_outwaits_the_other_timeouts(self) -> None:
        tunnels = self.grant("--unlisted ask")
        tools = self.grant(ASK_TO_DELETE)
        (self.work / "roots.pem").write_text(self.roots.read_text() + tools["ca"])
        body = tool_call("delete_records", count=47)
        clients = [self.send(tunnels, f"https://{WWW}/"), self.send(tunnels, f"https://{WWW}/", scheme="socks5h"),
                   self.send(tunnels, f"http://{WWW}/plain"), self.send(tunnels, f"http://{WWW}/inside", "-p"),
                   self.call(tools, body, "--http1.1"), self.call(tools, body, "--http2")]
        self.pending(5)
        time.sleep(1.5)
        self.assertNotIn(WWW, self.dns.names)
        self.assertEqual(self.site.requests, [])
        for question in self.pending(5):
            self.answer("approve", question)
        for client in clients:
            self.assert_gets(client)
        self.output("hallpass audit replay")


class Answers(Holding):
    def test_an_approval_is_for_one_request_whose_arguments_are_kept_nowhere(self) -> None:
        grant = self.grant(ASK_TO_DELETE)
        body = tool_call("delete_records", text="x" * 40000, table="ledger\u202e", key=grant["token"])
        clients = [self.call(grant, body), self.call(grant, body)]
        first, second = self.pending(2)
        self.assertEqual(first["request"]["actions"], ["mcp:tool=delete_records"])
        self.assertEqual(first["request"]["target_sha256"], hashlib.sha256(b"/mcp").hexdigest())
        shown = self.output("hallpass approval list")
        self.assertIn(r'more bytes],"table":"ledger\xe2\x80\xae"', shown)
        self.assertIn("CUT:", shown)
        self.assertNotIn(grant["token"], shown)
        own = self.send(grant, f"http://hallpass.internal/v1/approvals/{first['id']}/approve", "-X", "POST")
        self.assert_gets(own, "a task has no such call")

        self.answer("approve", first)
        self.answer("reject", second)
        replies = [client.communicate(timeout=20)[0] for client in clients]
        self.assertEqual(sorted("approval_rejected" in reply for reply in replies), [False, True])
        self.assertEqual(len(self.site.requests), 1)
        self.assert_recorded(type="decision", verdict="allow", approval=first["id"])
        for words in ("summary", "search --type approval"):
            self.assertIn(f"POST {API}:443/mcp mcp:tool=delete_records", self.output(f"hallpass audit {words}"))
        for file in (self.folder / "state").rglob("*"):
            self.assertFalse(file.is_file() and b"ledger" in file.read_bytes(), file)

    def test_a_client_that_has_left_passes_once_with_the_same_request(self) -> None:
        server = self.start_server()
        grant = self.grant("--unlisted ask")
        url = f"http://{WWW}/pay?to=bob"
        question = self.hang_up(self.send(grant, url, "-d", "47"))
        self.assertEqual([(part["of"], part["text"]) for part in question["arguments"]],
                         [("query", "to=bob"), ("body", "47")])
        self.answer("approve", question)
        other = self.send(grant, url, "-d", "48")
        self.answer("reject", self.pending(1)[0])
        self.assert_gets(other, "approval_rejected")
        self.assert_gets(self.send(grant, url, "-d", "47"))

        self.send(grant, url, "-d", "47")
        again = self.pending(1)[0]
        server.kill()
        server.wait()
        self.start_server()
        items = self.command("approval list --all")["items"]
        states = {item["id"]: (item["state"], "used_at" in item) for item in items}
        self.assertEqual((states[question["id"]], states[again["id"]]), (("approved", True), ("expired", False)))

    def test_a_retry_joins_the_question_of_its_first_try(self) -> None:
        grant = self.grant("--unlisted ask")
        question = self.hang_up(self.send(grant, f"http://{WWW}/"))
        retry = self.send(grant, f"http://{WWW}/")
        time.sleep(0.3)
        self.assertEqual(self.pending(1)[0]["id"], question["id"])
        self.answer("approve", question)
        self.assert_gets(retry)

    def test_an_approval_for_a_time_beats_the_ask_rule_for_what_it_covers(self) -> None:
        grant = self.grant(ASK_TO_DELETE)
        clients = [self.call(grant, tool_call("delete_records", count=count)) for count in (1, 2)]
        question = self.pending(2)[0]
        self.call(grant, tool_call("delete_all"))
        self.pending(3)
        self.answer("approve", question, "--for 5m")
        for client in (*clients, self.call(grant, tool_call("delete_records", count=3))):
            self.assert_gets(client)
        self.assertEqual(self.pending(1)[0]["request"]["actions"], ["mcp:tool=delete_all"])
        self.assertIn(f"mcp:tool=delete_records {MCP}", self.output(f"hallpass grant show {grant['id']}"))

    def test_what_no_rule_can_name_is_approved_only_once(self) -> None:
        self.send(self.grant(f"--allow {WWW} --ask 'DELETE {WWW}'"), f"http://{WWW}/*", "-X", "DELETE")
        refused = self.shell(f"hallpass approval approve {self.pending(1)[0]['id']} --for 5m")
        self.assertIn("only be approved once", refused.stderr)
        self.pending(1)

    def test_nothing_held_survives_a_hold_or_a_stop(self) -> None:
        server = self.start_server()
        for words, reason in (("grant revoke {}", "grant_revoked"), ("grant suspend {}", "grant_suspended"),
                              ("lockdown on; hallpass lockdown off", "lockdown")):
            grant = self.grant("--unlisted ask")
            client = self.send(grant, f"http://{WWW}/")
            question = self.pending(1)[0]
            self.output("hallpass " + words.format(grant["id"]))
            self.assert_gets(client, reason)
            self.assertIn("not_pending", self.shell(f"hallpass approval approve {question['id']}").stderr)
        self.assert_gets(self.send(self.grant("--unlisted ask --ttl 1s"), f"http://{WWW}/"), "grant_expired")
        client = self.send(self.grant("--unlisted ask"), f"http://{WWW}/")
        self.pending(1)
        server.send_signal(signal.SIGTERM)
        self.assert_gets(client, "approval_timeout")
        self.assert_recorded(type="approval", event="expired", cause="shutdown")
        self.assertEqual(self.site.requests, [])

    def test_a_family_cannot_flood_the_operator(self) -> None:
        grant = self.grant("--unlisted ask")
        self.send(grant, f"http://{WWW}/[1-16]", "--parallel", "--parallel-immediate")
        self.pending(16)
        self.assert_gets(self.send(grant, f"http://{WWW}/more"), "rate_limited")
        self.send(self.grant("--unlisted ask"), f"http://{WWW}/")
        self.pending(17)

    def test_an_abandoned_question_gives_way(self) -> None:
        grant = self.grant("--unlisted ask")
        oldest = self.hang_up(self.send(grant, f"http://{WWW}/0"))
        self.send(grant, f"http://{WWW}/[1-15]", "--parallel", "--parallel-immediate")
        self.pending(16)
        time.sleep(5)
        self.send(grant, f"http://{WWW}/more")
        self.until("the new question", lambda: "/more" in self.output("hallpass approval list"))
        self.assert_recorded(type="approval", id=oldest["id"], event="expired", cause="rate_limited")

    def test_a_question_outlasts_the_first_deadline_of_an_extended_grant(self) -> None:
        grant = self.grant("--unlisted ask --ttl 2s")
        client = self.send(grant, f"http://{WWW}/")
        question = self.pending(1)[0]
        self.command(f"grant extend {grant['id']} --ttl 10m")
        time.sleep(2.2)
        self.answer("approve", question)
        self.assert_gets(client)

    def test_an_approval_for_a_time_opens_one_port(self) -> None:
        grant = self.grant("--unlisted ask")
        client = self.send(grant, f"http://{WWW}/z")
        self.answer("approve", self.pending(1)[0], "--for 5m")
        self.assert_gets(client)
        self.send(grant, f"https://{WWW}/z")
        self.assertEqual(self.pending(1)[0]["rules"], [f"https://{WWW}"])

    def test_no_other_method_rides_on_an_approval(self) -> None:
        grant = self.grant("--unlisted ask")
        url = f"http://{WWW}/item"
        self.answer("approve", self.hang_up(self.send(grant, url, "-d", "1")))
        for name in ("X-HTTP-Method-Override", "x-http-method", "X-Method-Override"):
            self.assert_gets(self.send(grant, url, "-d", "1", "-H", f"{name}: DELETE"), "overrides its method")
        self.assertEqual(self.site.requests, [])
        self.assert_gets(self.send(grant, url, "-d", "1"))
        self.output("hallpass audit replay")

    def test_no_long_value_hides_a_key(self) -> None:
        grant = self.grant(f"{ASK_TO_DELETE} --unlisted ask")
        ids = list(range(10000, 14000))
        file = self.work / "body"

        def shown(client: Client) -> str:
            question = self.pending(1)[0]
            self.answer("reject", question)
            self.assert_gets(client, "approval_rejected")
            self.assertTrue(question["arguments"][0]["cut"])
            return str(question["arguments"][0]["text"])

        self.assertRegex(shown(self.call(grant, tool_call("delete_records", ids=ids, table="prod"))),
                         r'^{"ids":\[10000,.*,\[cut: \d+ of 4000 items\]\],"table":"prod"}$')
        paddings: list[Json] = [{"ids": ids}, {"a": {str(n): n for n in ids}}, {f"k{n}": "x" * 600 for n in range(100)},
                                {"a": [[ids]]}, {"a": 10 ** 4000, "b": ["]"] * 9000}]
        for padding in paddings:
            file.write_text(json.dumps({**padding, "table": "prod"}))
            self.assertIn('"table":"prod"}', shown(self.send(grant, f"http://{WWW}/", "--data-binary", f"@{file}")))
        file.write_bytes(gzip.compress(b"{}"))
        self.assertIn("compressed with gzip", shown(self.send(grant, f"http://{WWW}/", "--data-binary", f"@{file}")))


class Afterwards(Holding):
    def test_what_was_asked_about_is_not_told_as_reported(self) -> None:
        grant = self.grant("--unlisted ask --inspect")
        for verb, host, reply in (("approve", WWW, "hello"), ("reject", API, "approval_rejected")):
            client = self.send(grant, f"https://{host}/a", "-d", "1")
            self.answer(verb, self.pending(1)[0])
            self.assert_gets(client, reply)
        self.assert_recorded(type="decision", reason="approval_rejected")
        self.assertEqual([record for record in self.records() if "would_deny" in record], [])
        self.assertEqual(self.command("audit suggest --task agent")["allow"], [f"POST https://{WWW}/a"])
        self.output("hallpass audit replay; hallpass audit key >key; hallpass audit prove --task agent >receipt")
        story = self.output("hallpass receipt verify receipt --key key")
        self.assertIn(f"{WWW}:443 with POST /a", story)
        self.assertRegex(story, f"{API}:443 .*nothing was dialled")
        self.assertNotIn("unlisted:", story)

    def test_what_a_rule_held_is_suggested_as_asked(self) -> None:
        grant = self.grant(ASK_TO_DELETE)
        self.assert_gets(self.call(grant, tool_call("list")))
        client = self.call(grant, tool_call("delete_records"))
        self.answer("approve", self.pending(1)[0])
        self.assert_gets(client)
        self.assert_recorded(type="decision", actions=["mcp:tool=delete_records"])
        allow, ask = self.output("hallpass audit suggest --task agent").split("    ask:\n")
        self.assertIn("mcp:tool=list", allow)
        self.assertNotIn("delete", allow)
        self.assertEqual(ask.strip(), f'- "mcp:tool=delete_* {API}/mcp"')


class Pushes(Holding):
    def test_git_waits_with_its_pack_and_only_the_ref_that_asks_is_offered(self) -> None:
        hosted = self.make("hosted")
        serve_repositories(self.site, hosted)
        self.output(f"""git init -q --bare {hosted}/project.git; git init -q -b main; head -c 3000000 /dev/urandom >data
                        git add data; git -c user.name=a -c user.email=a@{DOMAIN} commit -qm Start""")
        run = self.start(["env", "-C", self.work, PROGRAM, "run", "--allow", f"git:push {GIT}/project",
                          "--ask", f"git:push=main {GIT}/project",
                          "--", "git", "push", f"https://{GIT}/project.git", "main", "main:agent/fix"])
        self.until("the notice", lambda: "waiting for approval" in (self.folder / "servers.log").read_text())
        question = self.pending(1, "--run last")[0]
        self.assertCountEqual(question["request"]["actions"], ["git:push=main", "git:push=agent/fix"])
        self.assertEqual(question["rules"], [f"git:push=main https://{GIT}/project"])
        self.assertEqual(self.output(f"git -C {hosted}/project.git branch"), "")
        self.answer("approve", question, "--run last")
        self.assertEqual(run.wait(20), 0)
        self.assertIn("main", self.output(f"git -C {hosted}/project.git branch"))


class Unanswered(Holding):
    def test_the_webhook_is_told_and_the_request_times_out(self) -> None:
        heard: list[Json] = []

        class Receiver(http.server.BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

        receiver = self.enterContext(http.server.HTTPServer(("127.0.0.1", 0), Receiver))
        threading.Thread(target=receiver.handle_request, daemon=True).start()
        (self.folder / "key").write_text("whsec_" + "A" * 32)
        (self.folder / "key").chmod(0o600)
        hook = {"url": f"http://127.0.0.1:{receiver.server_port}/", "secret_file": "key"}
        self.settings = {**INSPECT, "timeouts": {"approval": "500ms"}, "alerts": {"webhook": hook}}
        self.configure()
        self.assert_gets(self.call(self.grant(ASK_TO_DELETE), tool_call("delete_all", count=47)), "approval_timeout")
        self.until("the webhook", lambda: heard)
        self.assertEqual((heard[0]["type"], heard[0]["data"]["arguments"][0]["text"]),
                         ("approval.requested", '{"count":47}'))
        self.assert_recorded(type="approval", event="expired", cause="approval_timeout")


class Watching(Holding):
    def watch(self, flags: str = "") -> Terminal:
        terminal = Terminal(f"hallpass approval watch {flags}", self.work, self.env)
        self.addCleanup(terminal.close)
        return terminal

    def test_an_answer_lands_only_on_the_question_that_was_shown(self) -> None:
        grant = self.grant("--unlisted ask")
        terminal = self.watch()
        first = self.send(grant, f"http://{WWW}/first")
        terminal.expect("/first approve")
        second = self.send(grant, f"http://{WWW}/second")
        self.pending(2)
        terminal.type("y\ny\n")
        self.assert_gets(first)
        terminal.expect("/second approve")

        third = self.send(grant, f"http://{WWW}/third")
        self.answer("reject", self.pending(2)[0])
        self.assert_gets(second, "approval_rejected")
        terminal.expect("no longer pending.*/third approve")
        terminal.type("y\n")
        terminal.expect("answer again.*/third approve")
        terminal.type("n\n")
        self.assert_gets(third, "approval_rejected")
        terminal.type("\x04")
        self.assertEqual(terminal.process.wait(20), 0)

    def test_without_a_terminal_it_only_reports(self) -> None:
        grant = self.grant("--unlisted ask")
        self.start(["sh", "-c", "echo y >\"$1\"; exec hallpass approval watch <\"$1\"", "sh", self.work / "yes"])
        self.send(grant, f"http://{WWW}/first")
        self.until("the report", lambda: f"GET {WWW}:80/first" in (self.folder / "servers.log").read_text())
        self.pending(1)

    def test_a_run_says_how_to_answer(self) -> None:
        script = f"curl -s --noproxy '*' https://{WWW}/; curl -s https://{WWW}/again"
        log = self.folder / "servers.log"
        for flags in ("", "--attach"):
            if flags:
                self.serve()
            log.write_text("")
            run = self.start(["env", "-C", self.work, PROGRAM, "run", *flags.split(), "--quiet", "--unlisted", "ask",
                              "--", "sh", "-ec", script])
            self.until("the notice", lambda: "approval watch" in log.read_text())
            self.assertIn(f"waiting for approval: CONNECT {WWW}:443", log.read_text())
            terminal = self.watch(re.findall(r"approval watch (.*)", log.read_text())[0])
            terminal.expect(r"approve\?")
            terminal.type("5m\n")
            self.assertEqual(run.wait(20), 0)
            self.assertIn("hellohello", log.read_text())
            if not flags:
                self.assertEqual(terminal.process.wait(20), 0)


class InTheConsole(Holding):
    def shows(self, selector: str, *texts: str) -> None:
        self.until(f"{texts} in {selector}", lambda: self.browser.texts(selector) == list(texts))

    def test_it_shows_the_action_and_its_arguments_as_text(self) -> None:
        grant = self.grant(ASK_TO_DELETE)
        self.start([PROGRAM, "console"])
        log = self.folder / "servers.log"
        self.until("the link", lambda: "Open this link" in log.read_text())
        self.browser = Browser(self.folder / "profile", self.env)
        self.addCleanup(self.browser.close)
        self.browser.open(re.findall(r"^http://127\.0\.0\.1:\d+/#\w+$", log.read_text(), re.MULTILINE)[0])
        for button in (".approve", ".approve-for"):
            client = self.call(grant, tool_call("delete_records", table="<b>all</b>"))
            self.shows("#approvals strong", "agent")
            self.shows("#approvals .held code", f"POST {API}:443/mcp", "mcp:tool=delete_records")
            self.shows("#approvals pre", '{"table":"<b>all</b>"}')
            self.browser.click(button)
            self.browser.click("#confirm")
            self.assert_gets(client)
            self.shows("#approvals li")
        self.assertEqual([item.get("for") for item in self.command("approval list --all")["items"]], [None, "10m"])
        self.assertEqual(self.browser.complaints(), [])


class InAFleet(Holding):
    settings = {"store": {"postgres": ADDRESS, "node": "here"}}

    def start_node(self, name: str) -> str:
        file = self.folder / f"{name}.json"
        file.write_text(json.dumps({
            "listen": f"127.0.0.1:{3000 + len(name)}", "state_dir": name, "threads": 1,
            "dns": {"servers": [self.dns.endpoint]}, "policy": {"internal": [{"networks": [ORIGIN]}]},
            "store": {"postgres": ADDRESS, "node": name}}))
        self.start_server(f"--config {file}", name)
        return f"--config {file}"

    def test_it_is_asked_at_one_node_approved_at_another_and_used_once(self) -> None:
        Database(self)
        self.output("hallpass audit setup")
        there = self.start_node("there")
        grant = self.grant("--unlisted ask")
        url, body = f"http://{WWW}/pay", "ledger" * 2500
        client = self.send(grant, url, "-d", body)
        question = self.pending(1, there)[0]
        self.assertEqual((question["node"], question["arguments"][0]["text"]), ("here", body))
        self.assertIn("only at the node here", self.output(f"hallpass approval list {self.start_node('late')}"))
        self.assertNotIn("ledger", self.output(f"{program('pg_dump')} {ADDRESS}"))
        self.answer("approve", question, there)
        self.assert_gets(client)
        self.assert_recorded(type="decision", approval=question["id"])
        steps = [record.get("event", "decision") for record in self.records()
                 if question["id"] in (record.get("id"), record.get("approval"))]
        self.assertEqual(steps, ["requested", "approved", "decision"])

        self.answer("approve", self.hang_up(self.send(grant, url, "-d", body), there), there)
        elsewhere = {**grant, "proxy_url": grant["proxy_url"].rpartition(":")[0] + ":3005"}
        clients = [self.send(at, url, "-d", body) for at in (grant, elsewhere, grant, elsewhere)]
        for question in self.pending(3):
            self.answer("reject", question)
        self.assertEqual(sum("hello" in client.communicate(timeout=20)[0] for client in clients), 1)
