"""Rules on actions, `ask`, `unlisted` and `inspect` in the whole program: `check`, the record, replay and uses."""
import json
import shlex
from typing import Any

from lab import Lab
from network import DOMAIN, Exchange

API = f"api.{DOMAIN}"


def call(tool: str, **arguments: object) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


class Check(Lab):
    def check(self, line: str) -> dict[str, Any]:
        outcome = self.shell(f"unset HALLPASS_CONFIG; hallpass check --json {line}")
        found: dict[str, Any] = json.loads(outcome.stdout or self.fail(outcome.stderr))
        self.assertEqual(outcome.returncode, 0 if found["verdict"] == "allow" else 1)
        return found

    def test_actions_of_a_repository(self) -> None:
        grant = "--allow 'git:push=agent/* a.test/o/r' --ask 'git:delete a.test/o/r' https://a.test/o/r.git"
        self.assertEqual(self.check(f"{grant} --action git:push=agent/x")["rule"], "git:push=agent/* a.test/o/r")
        self.assertEqual(self.check(f"{grant} --action git:delete=main")["verdict"], "ask")
        refused = self.check(f"{grant} --action git:push=agent/x,main")
        self.assertEqual((refused["reason"], refused["mend"]),
                         ("action_not_allowed", "add --allow 'git:push=main a.test/o/r'"))
        self.assertEqual(self.check(f"{grant} --action git:push=main --unlisted report")["would_deny"],
                         "action_not_allowed")
        for action in ("git:push", "git:push=a*", "git:push=a a.test", "push"):
            self.assertEqual(self.shell(f"hallpass check --action '{action}' a.test:443").returncode, 2, action)

    def test_a_file_keeps_each_rule_whole(self) -> None:
        (self.work / "rules").write_text('b.test/x,mcp:tool=a,b{x=1, y.z="c, d"} a.test:443,8443/m c.test  # note\n')
        for line, verdict in (("""--action 'mcp:tool=b{x=1,y.z="c, d"}' https://a.test:8443/m""", "allow"),
                              ("--action 'mcp:tool=b{x=1}' https://a.test/m", "deny"),
                              ("https://b.test/x", "allow"), ("c.test:443", "allow")):
            self.assertEqual(self.check(f"--allow-file rules {line}")["verdict"], verdict, line)

    def test_a_model_api_is_known(self) -> None:
        found = self.check("--allow 'POST api.anthropic.com' --action model:tool=url https://api.anthropic.com/v1/x")
        self.assertEqual(found["mend"], "add --allow 'model:tool=url api.anthropic.com'")


class Calling(Lab):
    def setUp(self) -> None:
        super().setUp()
        self.site.routes[f"{API}/*"] = self.take

    def take(self, exchange: Exchange) -> None:
        exchange.body()
        exchange.reply(b"{}", "application/json")

    def curl(self, body: object, url: str = f"https://{API}/mcp") -> str:
        """Prints the reason for which it was refused, or else the status."""
        return (f"curl -s -m 20 -o /dev/null -w '%header{{hallpass-reason}} %{{http_code}}' {url} "
                f"--json {shlex.quote(json.dumps(body))}")


class Served(Calling):
    settings = {"inspect": {"enabled": True}, "timeouts": {"approval": "1s"}}

    def issue(self, flags: str) -> None:
        self.serve()
        self.env |= json.loads(self.output(f"hallpass grant create --task t {flags} --json"))["env"]

    def post(self, body: object) -> str:
        return self.output(self.curl(body)).split()[0]

    def replayed(self, flags: str = "") -> dict[str, Any]:
        self.until("every close", lambda: sum(record.get("verdict") == "allow" for record in self.records())
                   == sum(record["type"] == "close" for record in self.records()))
        found: dict[str, Any] = json.loads(self.shell(f"hallpass audit replay --json {flags}").stdout)
        return found

    def test_conditions_are_recorded_and_replayed_without_the_arguments(self) -> None:
        self.issue(f"--allow 'mcp:tool{{repo=acme/*}} {API}/mcp' --deny 'mcp:tool=rm{{force=true}} {API}'")
        self.assertEqual(self.post([call("ls", repo="acme/hidden"), call("rm", repo="acme/hidden")]), "200")
        self.assertEqual(self.post(call("rm", repo="acme/hidden", force=1)), "denied_by_rule")
        self.assertEqual(self.post(call("ls", repo="acme/../hidden")), "action_not_allowed")
        self.assertEqual(self.post(call("ls", repo="acme/hidden") | {"Method": "x"}), "action_unreadable")
        self.assert_recorded(actions=["mcp:tool=ls", "mcp:tool=rm"], verdict="allow")
        self.assertIn({"{force=true}": "-n", "{repo=acme/*}": "yy"},
                      [record.get("facts", {}).get("conditions") for record in self.records()])
        self.assertNotIn("hidden", json.dumps(self.records()))
        replayed = self.replayed()
        self.assertEqual((replayed["replayed"], replayed["differences"]), (8, []))

        other = json.loads((self.folder / "hallpass.json").read_text())
        for rule, reasons in ((f"mcp:tool=ls {API}", {"denied_by_rule"}), (f"mcp:tool=ls{{a=b}} {API}", set())):
            other["policy"]["deny"] = [rule]
            (self.folder / "other.json").write_text(json.dumps(other))
            differences = self.replayed(f"--against {self.folder}/other.json")["differences"]
            self.assertEqual({difference["replayed"] for difference in differences}, reasons)

    def test_no_action_hides_behind_long_ones_and_no_token_is_recorded(self) -> None:
        self.issue(f"--allow 'mcp:tool=*z {API}/mcp'")
        token = "hp_" + "a" * 43
        self.assertEqual(self.post([call("x" * 2000 + "z")] * 40 + [call(token + "-z"), call("z")]), "200")
        self.assert_recorded(path="/mcp")
        record = next(record for record in self.records() if "actions" in record)
        self.assertEqual((len(record["actions"]), record["actions"][-1]), (42, "mcp:tool=z"))
        self.assertTrue(record["facts"]["actions_altered"])
        self.assertLess(len(json.dumps(record)), 40_000)
        self.assertNotIn(token, json.dumps(record))
        self.assertEqual(self.replayed()["differences"], [])

    def test_each_action_takes_a_use(self) -> None:
        self.issue(f"--allow 'mcp:tool=rm {API}/mcp' --max-uses 3")
        self.assertEqual(self.post({"jsonrpc": "2.0", "id": 1, "method": "ping"}), "200")
        answers = [self.post([call("rm")] * count) for count in (4, 2, 2, 1, 1)]
        self.assertEqual(answers, ["quota_exceeded", "200", "quota_exceeded", "200", "quota_exceeded"])

    def test_what_is_reported_takes_no_use(self) -> None:
        self.issue(f"--allow 'mcp:tool=rm {API}/mcp' --max-uses 1 --unlisted report")
        self.assertEqual([self.post(call(tool)) for tool in ("ls", "rm", "ls")], ["200"] * 3)
        self.assert_recorded(actions=["mcp:tool=ls"], verdict="allow", would_deny="action_not_allowed")
        self.assertEqual(self.replayed()["differences"], [])

    def test_an_unlisted_tunnel_is_not_looked_up_for_a_request_that_is_never_approved(self) -> None:
        self.issue("--unlisted ask --inspect")
        self.assertEqual(self.post(call("ls")), "approval_timeout")
        self.assert_recorded(actions=["mcp:tool=ls"], reason="approval_timeout")
        self.assertNotIn(API, self.dns.names)
        self.assertEqual(self.replayed()["differences"], [])

    def test_the_task_is_told_what_waits(self) -> None:
        self.issue(f"--ask 'git:push {API}' --unlisted ask")
        briefing = self.output("curl -s http://hallpass.internal/")
        self.assertRegex(briefing, f"approves them.*\n  git:push {API}\nAny other")


class Run(Calling):
    def test_inspect_and_report_observe_a_program_that_ignores_the_proxy(self) -> None:
        self.output(f"hallpass run --inspect --unlisted report --deny no.{DOMAIN} -- sh -c "
                    + shlex.quote(f"{self.curl(call('ls'))} -f --noproxy '*' && ! curl -s https://no.{DOMAIN}/"))
        self.assert_recorded(via="inspect", actions=["mcp:tool=ls"], verdict="allow", would_deny="host_not_allowed")
        self.assert_recorded(host=f"no.{DOMAIN}", reason="denied_by_rule")

    def test_a_projects_file_shows_what_report_opens(self) -> None:
        del self.env["HALLPASS_CONFIG"]
        (self.work / ".hallpass.yaml").write_text("run: {unlisted: report, inspect: true, ask: ['*.com']}\n")
        refused = self.shell("hallpass run -- true")
        self.assertEqual(refused.returncode, 125)
        self.assertIn("run.unlisted: report  (EVERY public host is allowed)", refused.stderr)
        self.output("hallpass trust")
        self.assertEqual(self.shell("hallpass check a.com:443").stdout.split()[0], "ask")
