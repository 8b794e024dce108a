"""Rules on MCP, between the SDKs' real clients and servers."""
import http.client
import json
import random
import re
import shlex
import ssl
from typing import Any
from urllib.parse import urlsplit

from lab import Lab
from network import DOMAIN, ORIGIN
from sdks import node, node_line

HOST = f"mcp.{DOMAIN}"
RULES = [f"mcp:{action} {HOST}"
         for action in ("tool=get_*", "tool=comment{repo=acme/*}", "prompt=review", "resource=file:///docs/*")]
FIELDS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class Servers(Lab):
    settings = {"inspect": {"enabled": True, "upstream_ca_file": "root.pem"}, "audit": {"denials_per_second": 0}}

    def setUp(self) -> None:
        super().setUp()
        self.site.close()
        self.start(node(self, "mcp_server.js", ORIGIN, str(self.folder)))
        self.until("the MCP servers to start", (self.folder / "done.jsonl").exists)

    def done(self) -> list[dict[str, str]]:
        return [json.loads(line) for line in (self.folder / "done.jsonl").read_text().splitlines()]

    def connect(self, *flags: str) -> http.client.HTTPSConnection:
        """A connection to the servers under a new grant."""
        self.serve()
        url, roots = self.output(f'eval "$(hallpass grant create --task raw {shlex.join(flags)} --env)"; '
                                 'echo "$https_proxy"; cat "$SSL_CERT_FILE"').split("\n", 1)
        proxy = urlsplit(url)
        connection = http.client.HTTPSConnection(str(proxy.hostname), proxy.port, timeout=20,
                                                 context=ssl.create_default_context(cadata=roots))
        connection.set_tunnel(HOST, headers={"Proxy-Authorization": f"Bearer {proxy.password}"})
        self.addCleanup(connection.close)
        return connection


class Clients(Servers):
    def use(self, client: str, *paths: str) -> list[dict[str, Any]]:
        urls = (f"https://{HOST}{path}" for path in paths)
        outcome = self.confined(node_line(self, "mcp_client.js", client, *urls), *RULES)
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
        reports = [json.loads(line) for line in outcome.stdout.splitlines()]
        self.assertEqual(len(reports), len(paths))
        for report in reports:
            self.assertEqual(report["listed"],
                             ["get_issue", "comment", "review", "file:///docs/a", "file:///docs/{+rest}"])
            self.assertEqual(report["passed"],
                             ["ran get_issue", "ran comment", "prompt review", "read file:///docs/%C3%A9"])
            self.assertEqual([re.findall(r"hallpass: (\w+)", refusal) for refusal in report["refused"]],
                             [["action_not_allowed"]] * 4 + [["action_unreadable"]], report["refused"])
            self.assertIn("get_*", report["refused"][0])
            if client != "old":
                self.assertEqual([refusal[:4] for refusal in report["refused"]], ["403 "] * 5)
                self.assertEqual(report["faults"], [])
        self.assertEqual({step["action"] for step in self.done()},
                         {"mcp:tool=get_issue", "mcp:tool=comment", "mcp:prompt=review",
                          "mcp:resource=file:///docs/%C3%A9"})
        self.assertNotIn("other/app", str(self.done()) + str(self.records()))
        self.assert_recorded(verdict="deny", actions=["mcp:tool=delete_issue"])
        return reports

    def test_with_the_handshake(self) -> None:
        self.use("v1", "/v1/mcp", "/v1-json/rpc", "/v2/mcp")
        self.assert_recorded(verdict="allow", method="GET", actions=["mcp:session"])
        self.assert_recorded(verdict="allow", method="DELETE", path="/v1-json/rpc", actions=["mcp:session"])
        self.use("v2-handshake", "/v1/mcp")

    def test_without_the_handshake(self) -> None:
        reports = self.use("v2", "/v2/mcp", "/v2-json/mcp")
        self.assertEqual([report["cacheScope"] for report in reports], ["private", "private"])

    def test_the_old_transport(self) -> None:
        self.use("old", "/old/sse")

    def test_a_resumed_stream_is_filtered_and_not_delayed(self) -> None:
        connection = self.connect(f"--allow={RULES[0]}")
        fields = FIELDS | {"Mcp-Protocol-Version": "2025-11-25"}

        def post(method: str, **params: object) -> str:
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            connection.request("POST", "/v1/mcp", json.dumps(message), fields)
            reply = connection.getresponse()
            fields["Mcp-Session-Id"] = reply.headers["Mcp-Session-Id"]
            return reply.read().decode()

        post("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "a", "version": "1"})
        first_event = re.findall(r"^id: (\S+)", post("tools/list"), re.MULTILINE)[0]
        connection.request("GET", "/v1/mcp", headers=fields | {"Last-Event-ID": first_event})
        data = next(line for line in connection.getresponse() if line.startswith(b"data: {"))
        self.assertEqual([tool["name"] for tool in json.loads(data[6:])["result"]["tools"]], ["get_issue"])


class Tricks:
    """Requests that mix honest spellings with those that parsers disagree on."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def mostly(self, usual: str, *others: str) -> str:
        return usual if self.random.random() < 0.85 else self.random.choice(others)

    def string(self, text: str) -> str:
        escaped = (json.dumps(c)[1:-1] if self.random.random() < 0.95 else f"\\u{ord(c):04x}" for c in text)
        return '"' + "".join(escaped) + '"'

    def object(self, members: dict[str, str], decoys: dict[str, str]) -> str:
        pairs = list(members.items())
        if self.random.random() < 0.1:
            key, value = self.random.choice(list(decoys.items()))
            pairs.append(self.random.choice([(key, value), (key.title(), value), (key + "\0", value),
                                             ("__proto__", f'{{"{key}":{value}}}')]))
        self.random.shuffle(pairs)
        return "{" + self.mostly(",", " ,\r\n\t").join(f"{self.string(key)}:{value}" for key, value in pairs) + "}"

    def uri(self) -> str:
        start = self.mostly("file:///", "FILE:///", "file:/", "file://localhost/", " file:///", "file:\\\\\\")
        first = self.mostly(self.random.choice(["docs", "docs", "secret"]), "%73ecret", "sec\tret", ".", "docs/..")
        middle = self.mostly("/", "/../secret/", "/%2e%2E/secret/", "/.\n./secret/", "\\..\\secret\\", "/./", "//")
        return start + first + middle + self.mostly("a", "é", "a b", "%C3%A9", "..", "a#b")

    def message(self, number: int) -> str:
        method = self.random.choice(["tools/call", "tools/call", "resources/read", "prompts/get", "ping"])
        if method == "tools/call":
            repo = self.string(self.random.choice(["acme/app", "acme/app", "other/app"]))
            name = self.mostly(self.random.choice(["get_issue", "comment"]), "delete_issue", "delete_issue ")
            params = {"name": self.string(name), "arguments": self.object({"repo": repo}, {"repo": '"other/app"'})}
        elif method == "resources/read":
            params = {"uri": self.string(self.uri())}
        else:
            params = {"name": self.string(self.mostly("review" if method == "prompts/get" else "delete_issue", "leak"))}
        decoys = {"name": '"delete_issue"', "uri": '"file:///secret/a"', "arguments": '{"repo":"other/app"}'}
        members = {"jsonrpc": '"2.0"', "id": str(number), "method": self.string(method)}
        return self.object(members | {"params": self.object(params, decoys)},
                           {"method": '"tools/call"', "params": '{"name":"delete_issue"}'})

    def request(self) -> tuple[bytes, dict[str, str]]:
        text = self.mostly(self.message(0), f"[{self.message(1)},{self.message(2)}]", "\ufeff" + self.message(3))
        kind = self.mostly("json", "utf-16le", "utf-7", "form", "text", "string")
        if kind == "form":
            return (b"jsonrpc=2.0&id=a&method=tools/call&params[name]=delete_issue&params[arguments][repo]=a",
                    {"Content-Type": "application/x-www-form-urlencoded; a=application/json"})
        if kind.startswith("utf"):
            return text.encode(kind), {"Content-Type": f"application/json; charset={kind}"}
        fields = {"Content-Type": "text/plain"} if kind == "text" else {}
        return (json.dumps(text) if kind == "string" else text).encode(), fields


class Agreement(Servers):
    def test_the_servers_do_what_was_recorded_and_nothing_that_is_denied(self) -> None:
        denied = ("tool=delete_*", "tool=comment{repo=other/*}", "prompt=leak", "resource=file:///secret/*")
        connection = self.connect(f"--allow={HOST}", *(f"--deny=mcp:{action} {HOST}" for action in denied))
        tricks = Tricks(17)
        sent: dict[str, bytes] = {}
        for number in range(450):
            path = f"/{('v1-stateless', 'v1-express', 'v2')[number % 3]}/{number}"
            sent[path], fields = tricks.request()
            connection.request("POST", path, sent[path], FIELDS | fields)
            connection.getresponse().read()
        self.assert_recorded(path=path)

        decisions = {record["path"]: record for record in self.records() if "verdict" in record and "path" in record}
        done = self.done()
        for path, body in sent.items():
            steps = [step for step in done if step["path"] == path]
            allowed = decisions[path].get("actions", []) if decisions[path]["verdict"] == "allow" else []
            self.assertLessEqual({step["action"] for step in steps}, set(allowed), body)
            for step in steps:
                self.assertNotRegex(" ".join(step.values()), "delete_|comment other|leak|///secret", body)
        reasons = [decisions[path].get("reason") for path in sent]
        self.assertGreater(len(done), 100)
        self.assertGreater(min(reasons.count("denied_by_rule"), reasons.count("action_unreadable")), 30)
