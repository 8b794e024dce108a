"""Rules on models and the budget of tokens, with the vendors' real SDKs against stand-ins for their APIs."""
import http.client
import json
import random
import shlex
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from database import ADDRESS, Database
from lab import PROGRAM, Lab
from model_apis import send_events
from network import Exchange
from sdks import node_line

ANTHROPIC, OPENAI = "api.anthropic.com", "api.openai.com"
CALL = {"model": "claude-small", "max_tokens": 400, "messages": [{"role": "user", "content": "hi"}]}
RESERVED = 400 + len(json.dumps(CALL)) // 4 + 1


def reply_with(exchange: Exchange, status: int = 200, **members: object) -> None:
    exchange.reply(json.dumps(members).encode(), "application/json", status)


class Providers(Lab):
    hosts = (ANTHROPIC, OPENAI)
    settings: dict[str, Any] = {"inspect": {"enabled": True, "upstream_ca_file": "root.pem"}}

    def issue(self, *flags: str) -> dict[str, Any]:
        self.serve()
        grant: dict[str, Any] = json.loads(self.output(f"hallpass grant create --task t --json {shlex.join(flags)}"))
        self.context = ssl.create_default_context(cadata=self.output("hallpass ca"))
        return grant

    def connect(self, grant: dict[str, Any]) -> http.client.HTTPSConnection:
        proxy = urlsplit(grant["proxy_url"])
        connection = http.client.HTTPSConnection(str(proxy.hostname), proxy.port, timeout=20, context=self.context)
        connection.set_tunnel(ANTHROPIC, headers={"Proxy-Authorization": f"Bearer {proxy.password}"})
        self.addCleanup(connection.close)
        return connection


class Sdks(Providers):
    """Each answer costs 100 tokens."""

    def answer(self, exchange: Exchange) -> None:
        body = exchange.body()
        call = json.loads(body) if body.startswith(b"{") else {}
        usage = {"input_tokens": 10, "cache_read_input_tokens": 60, "output_tokens": 30}
        if "chat" in exchange.path:
            usage = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100}
        if exchange.command == "GET" or "batches" in exchange.path or "count_tokens" in exchange.path:
            reply_with(exchange, id="batch_1", data=[])
        elif not call.get("stream"):
            reply_with(exchange, output=[], usage=usage)
        elif "messages" in exchange.path:
            message = {"role": "assistant", "content": [], "usage": usage | {"output_tokens": 1}}
            send_events(exchange, [{"type": "message_start", "message": message},
                                   {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 30}},
                                   {"type": "message_stop"}])
        elif "chat" in exchange.path:
            send_events(exchange, [{"choices": [], "usage": usage if "stream_options" in call else None}])
        else:
            send_events(exchange, [{"type": "response.completed", "response": {"usage": usage}}])

    def use(self, sdk: str, host: str, models: str) -> tuple[dict[str, str], list[int]]:
        """What came of each of the SDK's calls, and what those cost that cost anything."""
        self.site.routes[f"{host}/*"] = self.answer
        outcome = self.shell(f"hallpass run --allow 'model:use={models} {host}' --max-model-tokens 10000 -- "
                             + node_line(self, "model_clients.js", sdk))
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
        report: dict[str, str] = json.loads(outcome.stdout)
        refused = {name: text for name, text in report.items() if text != "done"}
        denials = [record for record in self.records() if record.get("verdict") == "deny"]
        self.assertEqual(sum(record.get("count", 1) for record in denials), len(refused), f"none is retried: {refused}")
        for text in refused.values():
            self.assertRegex(text, r"^PermissionDeniedError: 403 .*hallpass: ")
        costs = [record["model_tokens"] for record in self.records() if "model_tokens" in record]
        self.assertIn(f"spent {sum(costs)} model tokens", outcome.stderr)
        self.assertEqual(json.loads(self.output("hallpass audit summary --run last --json"))["totals"]["model_tokens"],
                         sum(costs))
        return refused, costs

    def test_a_budget_that_counts_nothing_is_warned_of(self) -> None:
        for rule, warns in (("gateway.example.com", True), ("model:use gateway.example.com", False), (OPENAI, False)):
            outcome = self.shell(f"hallpass run --allow '{rule}' --max-model-tokens 10 -- true")
            self.assertEqual((outcome.returncode, "model:use HOST" in outcome.stderr), (0, warns), outcome.stderr)

    def test_anthropic(self) -> None:
        refused, costs = self.use("anthropic", ANTHROPIC, "claude-s*")
        self.assertEqual(list(refused), ["other_model", "fetch", "mcp", "url_in_batch", "too_long"])
        for name, shown in (("other_model", "claude-s*"), ("fetch", "model:tool=web_fetch"), ("too_long", "needs 200"),
                            ("mcp", "model:tool=mcp_servers"), ("url_in_batch", "model:tool=url")):
            self.assertIn(shown, refused[name])
        self.assertEqual(len(self.site.requests), 6)
        # A batch keeps what its two calls reserve.
        self.assertEqual([cost // 100 * 100 for cost in costs], [100, 100, 800])
        self.assertEqual(costs[:2], [100, 100])

    def test_openai(self) -> None:
        refused, costs = self.use("openai", OPENAI, "gpt-small*")
        self.assertEqual(list(refused), ["other_model", "search", "url", "file_batch"])
        for name, shown in (("other_model", "whisper-1"), ("search", "model:tool=web_search"),
                            ("url", "model:tool=url"), ("file_batch", "action_unreadable")):
            self.assertIn(shown, refused[name])
        self.assertEqual(len(self.site.requests), 7)
        self.assertIn(costs.pop(2), range(401, 440))
        self.assertEqual(costs, [100] * 5)


class Budgets(Providers):
    def setUp(self) -> None:
        super().setUp()
        self.cost, self.status = 400, 200
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.addCleanup(self.may_answer.set)
        self.site.routes[f"{ANTHROPIC}/*"] = self.answer

    def answer(self, exchange: Exchange) -> None:
        exchange.body()
        self.may_answer.wait(20)
        reply_with(exchange, self.status, usage={"output_tokens": self.cost})

    def budgeted(self, tokens: int, *flags: str) -> dict[str, Any]:
        return self.issue("--allow", ANTHROPIC, "--max-model-tokens", str(tokens), *flags)

    def call(self, grant: dict[str, Any], **members: object) -> str:
        connection = self.connect(grant)
        connection.request("POST", "/v1/messages", json.dumps(CALL | members))
        reply = connection.getresponse()
        reply.read()
        connection.close()
        return reply.headers["Hallpass-Reason"] or str(reply.status)

    def used(self, grant: dict[str, Any]) -> int:
        return int(json.loads(self.output(f"hallpass grant show {grant['id']} --json"))["used"]["model_tokens"])

    def start_node(self, file: Path, state: str) -> subprocess.Popen[bytes]:
        server = self.start([PROGRAM, "serve", "--config", file])
        self.until("the proxy", lambda: (self.folder / state / "admin.sock").exists()
                   and self.shell(f"hallpass health --config {file}").returncode == 0)
        return server


class OneServer(Budgets):
    def test_usage_settles_a_reservation_down_and_up(self) -> None:
        grant = self.budgeted(1000)
        self.status = 529
        self.assertEqual((self.call(grant), self.used(grant)), ("529", 0))
        self.cost, self.status = 10, 200
        self.assertEqual([self.call(grant, max_tokens=900) for _ in range(5)], ["200"] * 5)
        self.assertEqual((self.call(grant, max_tokens=950), self.used(grant)), ("quota_exceeded", 50))
        # Without a maximum, a call reserves what is left.
        self.cost = 1200
        self.assertEqual([self.call(grant, max_tokens=None) for _ in range(2)], ["200", "quota_exceeded"])
        self.assertEqual(self.used(grant), 1250)
        self.assertIn("1250 of 1000 model tokens", self.output(f"curl -s -x {grant['proxy_url']} hallpass.internal"))

    def test_an_answer_without_usage_costs_its_text(self) -> None:
        def say(exchange: Exchange) -> None:
            exchange.body()
            send_events(exchange, [{"choices": [{"delta": {"content": " word" * self.cost}}]}])

        self.site.routes[f"{ANTHROPIC}/*"] = say
        grant = self.budgeted(20_000)
        self.cost = 100_000
        self.assertEqual([self.call(grant) for _ in range(2)], ["200", "quota_exceeded"])
        free = json.loads(self.output(f"hallpass grant create --task u --json --allow 'model:use {ANTHROPIC}'"))
        self.cost = 1
        self.assertEqual((self.call(free), self.used(free)), ("200", RESERVED - 400 + 1))

    def test_parallel_calls_of_a_family_share_one_budget(self) -> None:
        parent = self.budgeted(3 * RESERVED + 10, "--delegation-depth", "1")
        asked = json.dumps({"task": "child", "allow": [ANTHROPIC]})
        child = json.loads(self.output(f"curl -s -x {parent['proxy_url']} -H 'Content-Type: application/json' "
                                       f"-d '{asked}' hallpass.internal/v1/delegations"))
        self.cost = 100
        self.may_answer.clear()
        with ThreadPoolExecutor(12) as pool:
            calls = [pool.submit(self.call, grant) for grant in [parent, child] * 6]
            self.until("nine refusals", lambda: sum(call.done() for call in calls) == 9)
            self.may_answer.set()
        self.assertEqual(sorted(call.result() for call in calls), ["200"] * 3 + ["rate_limited"] * 9)
        self.assertEqual((self.call(child), self.used(parent)), ("200", 400))

    def test_a_client_that_hangs_up_keeps_its_reservation_and_a_failed_dial_does_not(self) -> None:
        grant = self.issue("--allow", f"POST {ANTHROPIC}/v1/messages")

        def stream_on(exchange: Exchange) -> None:
            exchange.body()
            exchange.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
            exchange.chunk(b'data: {"message": {"usage": {"input_tokens": 1}}}\n\n')
            while not self.may_answer.wait(0.02):
                exchange.chunk(b'data: {"type": "ping"}\n\n')

        self.may_answer.clear()
        self.site.routes[f"{ANTHROPIC}/*"] = stream_on
        connection = self.connect(grant)
        connection.request("POST", "/v1/messages", json.dumps(CALL))
        self.assertIn(b"input_tokens", connection.getresponse().readline())
        connection.close()
        self.assert_recorded(type="close", model_tokens=RESERVED)
        self.site.close()
        sent = self.output(f"curl -s -x {grant['proxy_url']} -d '{json.dumps(CALL)}' http://{ANTHROPIC}/v1/messages")
        self.assertIn("connect_failed", sent)
        self.assertEqual(self.used(grant), RESERVED)

    def test_neither_a_stop_nor_a_crash_refunds(self) -> None:
        self.settings = {**self.settings, "listen": "127.0.0.1:3128"}
        server = self.start_node(self.configure(), "state")
        grant = self.budgeted(1000)
        for end in (subprocess.Popen.terminate, subprocess.Popen.kill):
            self.assertEqual(self.call(grant), "200")
            end(server)
            server.wait()
            server = self.start_node(self.configure(), "state")
        self.assertEqual(self.call(grant), "quota_exceeded")
        self.assertIn(self.used(grant), range(800, 900))


class McpLists(Providers):
    def test_what_no_rule_can_hide_stays(self) -> None:
        listed = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"resources": [{"uri": "s3://b//k"}]}}).encode()
        answers: list[bytes] = []

        def answer(exchange: Exchange) -> None:
            exchange.body()
            exchange.reply(answers[-1], "application/json")

        self.site.routes[f"{ANTHROPIC}/*"] = answer
        self.issue("--allow", ANTHROPIC)
        for flags, sent, stays in (("--inspect", listed.replace(b"1", b"Infinity"), True),
                                   (f"--deny 'mcp:tool=x {ANTHROPIC}'", listed, True),
                                   (f"--deny 'mcp:resource=s3://* {ANTHROPIC}'", listed, False)):
            answers.append(sent)
            made = self.output(f"hallpass grant create --task u --json --allow {ANTHROPIC} {flags}")
            connection = self.connect(json.loads(made))
            connection.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "resources/list"}))
            self.assertEqual(connection.getresponse().read() == sent, stays, flags)


class Fleet(Budgets):
    def test_the_nodes_share_one_budget(self) -> None:
        Database(self)
        common = self.settings
        self.settings = {**common, "store": {"postgres": ADDRESS, "node": "there"}, "state_dir": "there",
                         "listen": "127.0.0.1:3128"}
        there = self.configure().rename(self.folder / "there.json")
        self.start_node(there, "there")
        self.settings = {**common, "store": {"postgres": ADDRESS, "node": "here"}}
        self.start_node(self.configure(), "state")
        grant = self.budgeted(10 * 400 + 100)
        self.context.load_verify_locations(cadata=self.output(f"hallpass ca --config {there}"))
        far = grant | {"proxy_url": grant["proxy_url"].rsplit(":", 1)[0] + ":3128"}
        with ThreadPoolExecutor(6) as pool:
            outcomes = list(pool.map(self.call, [grant, far] * 3))
        outcomes += [self.call(at) for at in [grant, far] * 3]
        self.assertEqual(outcomes, ["200"] * 10 + ["quota_exceeded"] * 2)
        self.until("the other node's report", lambda: self.used(grant) == 4000)


class Property(Providers):
    """What hallpass lets through does, at a provider of any habits, only what its record says."""

    def spell(self, value: object) -> str:
        """JSON with escapes, blanks, and now and then a key twice or in another case."""
        if isinstance(value, list):
            return "[" + ", ".join(map(self.spell, value)) + "]"
        if isinstance(value, str):
            return '"' + "".join(f"\\u{ord(c):04x}" if self.random.random() < 0.05 else c for c in value) + '"'
        if not isinstance(value, dict):
            return json.dumps(value)
        members = list(value.items())
        if members and self.random.random() < 0.06:
            key, held = self.random.choice(members)
            twin = self.random.choice([key, key.upper(), key.title(), key.replace("s", "\u017f")])
            members.append((twin, self.random.choice([held, None, "web_search", "large", []])))
        self.random.shuffle(members)
        return "{" + ",\n".join(f"{self.spell(key)}\t:{self.spell(held)}" for key, held in members) + "}"

    def some(self, *choices: object) -> list[object]:
        return self.random.sample(choices, self.random.randrange(3))

    def block(self) -> object:
        link = {"type": "image", "source": {"type": "url", "url": "https://elsewhere.test/"}}
        return self.random.choice([
            link, {"type": "text", "text": "see url"}, {"type": "tool_use", "input": link | {"model": "large"}},
            {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
            {"type": "tool_result", "content": self.some(link, {"type": "text", "text": "a"})}])

    def generate(self) -> dict[str, object]:
        return {"model": self.random.choice(["small", "large"]),
                "messages": [{"role": "user", "content": [self.block() for _ in range(self.random.randrange(3))]}],
                "tools": self.some({"name": "web_search", "input_schema": {"type": "web_fetch"}},
                                   {"type": "bash_20250124"}, {"type": "web_search"}, {"type": "web_fetch"}),
                "mcp_servers": self.some({"url": "https://a.test"}, {"url": "https://b.test"})[1:],
                "fallbacks": self.some({"model": "spare"}, {"model": "large"})[1:]}

    @classmethod
    def done_by(cls, call: Any) -> set[str]:
        """As Anthropic's reference describes a call. What has the wrong type is passed over."""
        def objects(holder: Any, key: str) -> list[dict[str, Any]]:
            held = holder.get(key) if isinstance(holder, dict) else None
            return [item for item in (held if isinstance(held, list) else [held]) if isinstance(item, dict)]

        done = {f"model:use={one['model']}" for one in [call, *objects(call, "fallbacks")] if one.get("model")}
        done |= {f"model:tool={tool['type']}" for tool in objects(call, "tools") if "web" in str(tool.get("type"))}
        done |= {"model:tool=mcp_servers" for _ in objects(call, "mcp_servers")}
        blocks = [block for message in objects(call, "messages") for block in objects(message, "content")]
        for block in blocks:
            blocks += objects(block, "content")
            done |= {"model:tool=url" for source in objects(block, "source") if source.get("url")}
        batched = [params for one in objects(call, "requests") for params in objects(one, "params")]
        return done.union(*map(cls.done_by, batched))

    def answer(self, exchange: Exchange) -> None:
        body = exchange.body()
        self.assertIn("messages", unquote(exchange.path).lower())
        habits: list[Any] = [dict, lambda pairs: dict(reversed(pairs)),
                             lambda pairs: {key.casefold(): value for key, value in pairs}]
        reply_with(exchange, done=sorted(set().union(*(self.done_by(json.loads(body, object_pairs_hook=habit))
                                                       for habit in habits))))

    def test_the_provider_does_what_is_recorded(self) -> None:
        self.random = random.Random(17)
        self.site.routes[f"{ANTHROPIC}/*"] = self.answer
        connection = self.connect(self.issue("--allow", ANTHROPIC, "--allow", f"model:tool=web*,url,mcp* {ANTHROPIC}"))
        paths = ["/v1/messages"] * 9 + ["//v1/Messages/", "/v1/messag%65s", "/v1/files/../messages", "/v1/messages;a"]
        done = []
        for _ in range(300):
            path, call = self.random.choice(paths), self.generate()
            if self.random.random() < 0.2:
                path, call = "/v1/messages/batches", {"requests": [{"params": call}, {"params": self.generate()}]}
            connection.request("POST", path, self.spell(call).encode(), {"Content-Type": "application/json"})
            reply = json.loads(connection.getresponse().read())
            if "done" in reply:
                done.append(set(reply["done"]))
        recorded = [set(record.get("actions", [])) for record in self.records()
                    if record.get("method") == "POST" and record["verdict"] == "allow"]
        self.assertEqual(len(recorded), len(done))
        self.assertIn(len(done), range(120, 280))
        for did, listed in zip(done, recorded):
            self.assertLessEqual(did, listed)
        # Only a key's twin can make the record name more.
        self.assertGreater(sum(did == listed for did, listed in zip(done, recorded)), 0.95 * len(done))
