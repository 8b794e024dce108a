"""What hallpass lets through, graphql-js runs as the same root fields with the same arguments."""
import http.client
import json
import random
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from graphql_origin import GraphqlJs
from lab import Lab
from network import DOMAIN, Exchange

HOST = f"api.{DOMAIN}"
ALLOWED = (f"graphql:query {HOST}/graphql", f"graphql:mutation=query,on {HOST}/graphql",
           f"graphql:mutation=open{{repo=acme/app}} {HOST}/graphql")
GAPS = (" ", " ", "\n", ",", "\r\n", "\t", "\ufeff", " # } merge {\n", ' #"""\r\n')
STRINGS = ('"acme/app"', r'"\u0061cme\/app"', r'"\u{61}cme/app"', '"""acme/app"""', '"""\n\t acme/app\r\n  """',
           "$repo", '""" acme/app"""', '"acme/other"', r'"\") merge(repo: \""', r'"""\""") merge # """', "null")


class Writer:
    """Makes requests that are valid but hard to read, and spoils some."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.aliases = 0

    def selections(self, kind: str, spreads: list[str], depth: int = 0) -> list[str]:
        tokens = ["{"]
        for _ in range(self.random.randint(1, 2)):
            form = self.random.randrange(8)
            if form == 0 and depth < 3:
                tokens += ["...", self.random.choice(("", f"on {kind}")), *self.selections(kind, spreads, depth + 1)]
            elif form < 3 and spreads:
                tokens += ["...", self.random.choice(spreads)]
            elif form == 3:
                tokens.append("__typename")
            else:
                self.aliases += 1
                name = self.random.choice(("open", "open", "open", "query", "on", "merge"))
                tokens += [f"open{self.aliases}", ":", name, "(", "repo", ":", self.random.choice(STRINGS), "input",
                           ":{list:[1,-0]})", self.random.choice(("", "@skip(if:false)")), "{", "merge", "}"]
        return tokens + ["}"]

    def request(self) -> dict[str, Any]:
        definitions = []
        for kind in ("Query", "Mutation"):
            default = self.random.choice(("", '="acme/app"', '="acme/other"'))
            signature = [kind.lower(), kind, f"($repo:String{default})"]
            definitions += [[*signature, *self.selections(kind, [kind, kind + "2"])],
                            ["fragment", kind, "on", kind, *self.selections(kind, [kind + "2"])],
                            ["fragment", kind + "2", "on", kind, *self.selections(kind, [])]]
        self.random.shuffle(definitions)
        text = "".join(token + self.random.choice(GAPS) for tokens in definitions for token in tokens)
        if self.random.randrange(5) == 0:
            at = self.random.randrange(len(text))
            text = text[:at] + self.random.choice(('"', '"""', "#", "\r", "\\", "\u2028", "}")) + text[at:]
        return {"query": text, "operationName": self.random.choice(("Query", "Mutation", "Mutation")),
                "variables": self.random.choice(({}, {"repo": "acme/app"}, {"repo": "acme/other"}, {"repo": None}))}

    def encoded(self) -> tuple[str, str, str, str]:
        """The method, query, type and body."""
        request = self.request()
        form = urlencode(request | {"variables": json.dumps(request["variables"])})
        return self.random.choice((
            ("GET", form, "application/json", ""), ("POST", "", "application/x-www-form-urlencoded", form),
            ("POST", "", "application/json", json.dumps(request)), ("POST", "", "text/plain", json.dumps(request)),
            ("POST", "", "application/json", json.dumps([request, self.request()]))))


class GraphqlJsOrigin(Lab):
    settings = {"inspect": {"enabled": True, "upstream_ca_file": "root.pem"}, "audit": {"denials_per_second": 0}}

    def setUp(self) -> None:
        super().setUp()
        self.graphql = self.enterContext(GraphqlJs(self))
        self.site.routes[f"{HOST}/*"] = self.answer

    def answer(self, exchange: Exchange) -> None:
        text = exchange.body().decode() or urlsplit(exchange.path).query
        request = json.loads(text) if text[0] in "[{" else dict(parse_qsl(text))
        if isinstance(request, dict) and isinstance(request.get("variables"), str):
            request["variables"] = json.loads(request["variables"])
        results = [self.graphql.ask(one) for one in (request if isinstance(request, list) else [request])]
        exchange.reply(json.dumps(results).encode(), "application/json")

    def connect(self, *flags: str) -> http.client.HTTPSConnection:
        self.serve()
        script = f'eval "$(hallpass grant create --task t {" ".join(map(repr, flags))} --env)"; echo "$https_proxy"'
        proxy = urlsplit(self.output(script).strip())
        context = ssl.create_default_context(cadata=self.output("hallpass ca"))
        connection = http.client.HTTPSConnection(str(proxy.hostname), proxy.port, context=context, timeout=30)
        connection.set_tunnel(HOST, 443, {"Proxy-Authorization": f"Bearer {proxy.password}"})
        self.addCleanup(connection.close)
        return connection

    def test_what_passes_runs_as_it_was_recorded(self) -> None:
        connection, writer = self.connect(*(f"--allow={rule}" for rule in ALLOWED)), Writer(17)
        executed, opened, count = {}, 0, 400
        for number in range(count):
            method, query, kind, body = writer.encoded()
            connection.request(method, f"/graphql?{query}", body, {"Content-Type": kind})
            reply = connection.getresponse()
            results = json.load(reply)
            if reply.status != 200:
                self.assertIn(reply.headers["Hallpass-Reason"], ("action_not_allowed", "action_unreadable"))
                first = results[0] if isinstance(results, list) else results
                self.assertIn("hallpass", first["errors"][0]["message"])
                continue
            self.assertEqual([result for result in results if "errors" in result], [], query + body)
            ran = [field for result in results for field in result["data"]]
            executed[number] = {action for action, _ in ran}
            repositories = [given.get("repo") for action, given in ran if action == "graphql:mutation=open"]
            self.assertLessEqual(set(repositories), {"acme/app"}, query + body)
            opened += len(repositories)

        def decisions() -> list[dict[str, Any]]:
            return [record for record in self.records() if "verdict" in record and record.get("path") == "/graphql"]
        self.until("every decision", lambda: len(decisions()) == count)
        recorded = {number: {action for action in record["actions"] if "=" in action}
                    for number, record in enumerate(decisions()) if record["verdict"] == "allow"}
        self.assertEqual(recorded, executed)
        self.assertEqual(len(self.site.requests), len(executed))
        self.assertTrue(count / 4 < len(executed) < count * 3 / 4 and opened > 10, (len(executed), opened))

    def test_a_deny_rule_for_the_host_leaves_rest_alone(self) -> None:
        connection = self.connect(f"--allow={HOST}", f"--deny=graphql:mutation {HOST}")
        for body, reason in (({"title": "mutation { merge }"}, None), ({"query": "{ merge { id } }"}, None),
                             ({"query": "mutation { merge { id } }"}, "denied_by_rule"),
                             ({"documentId": "1"}, "action_unreadable")):
            connection.request("POST", "/api", json.dumps(body), {"Content-Type": "application/octet-stream"})
            reply = connection.getresponse()
            reply.read()
            self.assertEqual(reply.headers["Hallpass-Reason"], reason, body)
