"""Advice and learnt profiles let the same work pass, and little else."""
import json
import re
import shlex

from hosting import GIT
from lab import Outcome
from network import DOMAIN
from test_git_actions import CLONE, FETCH, PUSH, REPOSITORY, GitHost

API, MODELS = f"api.{DOMAIN}", "api.anthropic.com"


def post(url: str, body: object) -> str:
    """Fails if hallpass refuses it, with whatever status."""
    return (f"curl -sS -o /dev/null -w 'reason=%header{{hallpass-reason}}\\n' --json {shlex.quote(json.dumps(body))} "
            f"https://{url} | grep -qx reason=\n")


def tool(name: str) -> str:
    return post(f"{API}/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}})


SEARCH = post(f"{MODELS}/v1/messages", {"model": "claude-small", "max_tokens": 9, "messages": [],
                                        "tools": [{"type": "web_search_20250305", "name": "web_search"}]})
WORK = ("rm -rf app; " + CLONE + "git push -f origin HEAD:agent/fix\n" + tool("get_issue")
        + post(f"{API}/graphql", {"query": "mutation { open { id } }"}) + f"curl -fsS https://{API}/status\n" + SEARCH
        + f"curl -fsS https://files.{DOMAIN}/a\n")
LEARNT = [f"https://{MODELS}", f"https://files.{DOMAIN}", f"model:tool=web_search* https://{MODELS}",
          f"graphql:mutation=open https://{API}/graphql", f"mcp:tool=get_issue https://{API}/mcp",
          f"GET https://{API}/status", f"git:fetch https://{REPOSITORY}", f"git:push=agent/fix https://{REPOSITORY}"]


class Advice(GitHost):
    hosts = (MODELS,)

    def setUp(self) -> None:
        super().setUp()
        for host in (API, MODELS, f"files.{DOMAIN}"):
            self.site.routes[f"{host}/*"] = lambda exchange: exchange.reply(exchange.body() and b"{}")

    def ran(self, script: str, *flags: str) -> Outcome:
        return self.shell(shlex.join(["hallpass", "run", *flags, "--", "sh", "-ec", script]))

    def advised(self, outcome: Outcome) -> list[str]:
        return shlex.split(" ".join(re.findall("to let that through, add: (.*)", outcome.stderr)))[1::2]

    def test_a_refusal_gets_a_rule_for_what_was_refused(self) -> None:
        for script, rules, advice in (
                (CLONE + "git push origin HEAD:main HEAD:agent/x", [FETCH, PUSH], f"git:push=main {REPOSITORY}"),
                (f"git ls-remote https://{REPOSITORY}.git", [f"GET {GIT}/robots.txt"], FETCH),
                (tool("delete"), [f"mcp:tool=get_* {API}/mcp"], f"mcp:tool=delete {API}/mcp"),
                (SEARCH, [f"POST {MODELS}/v1/messages"], f"model:tool=web_search* {MODELS}"),
                (f"curl -fsS https://{API}/", [f"GET {API}/a"], f"GET {API}/."),
                (f"curl -fsS http://{API}/a", [f"GET https://{API}/a"], f"{API}:80")):
            with self.subTest(advice):
                refused = self.confined("rm -rf app; " + script, *rules)
                self.assertEqual(self.advised(refused), [advice], refused.stderr)
                self.assert_passes(self.confined("rm -rf app; " + script, *rules, advice))

    def test_a_task_cannot_word_its_way_to_a_wide_rule(self) -> None:
        odd = tool("*") + tool("a,b") + tool("x' --allow '*")
        script = f"set +e; {odd} curl https://{API}/v1/ 'https://{API}/*'"
        refused = self.confined(script, f"mcp:tool=get_* {API}/mcp", f"GET {API}/a")
        self.assertIn("action_not_allowed for mcp:tool=*", refused.stderr)
        advised = self.advised(refused)
        self.assertEqual(len(advised), 3, advised)
        self.assert_passes(self.confined(odd, *advised))
        self.assertEqual(self.confined(tool("a"), *advised).returncode, 1)

    def test_a_push_that_names_no_branch_yet_is_not_given_all(self) -> None:
        advised = self.advised(self.confined(CLONE + "git push origin HEAD:main", FETCH))
        self.assertEqual(advised, [f"git:push=BRANCH {REPOSITORY}"])

    def test_the_task_is_told_the_rule_to_ask_for(self) -> None:
        outcome = self.granted(CLONE + "git push origin HEAD:main HEAD:agent/x || curl -s hallpass.internal/v1/denials",
                               FETCH, PUSH)
        denial, = json.loads(outcome.stdout)["items"]
        self.assertEqual(denial["rules"], [f"git:push=main {REPOSITORY}"])
        self.assertIn(f"--allow 'git:push=main {REPOSITORY}'", denial["advice"])
        suggested = json.loads(self.output("hallpass audit suggest --task client --json"))
        self.assertEqual(suggested["allow"],
                         [f"git:{what} https://{REPOSITORY}" for what in ("fetch", "push=BRANCH")])
        self.assertIn(f"git:push=main https://{REPOSITORY}", suggested["denied"])

    def test_a_rule_against_pushes_stops_deletions(self) -> None:
        for flag, verdict in (("--deny", "deny"), ("--ask", "ask")):
            for branch, expected in (("release", verdict), ("other", "allow")):
                said = self.shell(f"hallpass check --allow {GIT} {flag} 'git:push=release {REPOSITORY}' "
                                  f"--action git:delete={branch} https://{REPOSITORY}").stdout
                self.assertEqual(said.split()[0], expected)

    def test_conditions_are_kept(self) -> None:
        rules = [f"graphql:query={field} {API}/graphql" for field in ("repository{owner=acme}", "node{id=PR_*}")]
        flags = [word for rule in rules for word in ("--allow", rule)]
        query = '{repository(owner:"acme"){id} node(id:"PR_1"){id}}'
        self.assert_passes(self.ran(post(f"{API}/graphql", {"query": query}), *flags))
        allow = json.loads(self.output("hallpass audit suggest --run last --json"))["allow"]
        self.assertCountEqual([rule.replace("https://", "") for rule in allow], rules)

        body = shlex.quote(json.dumps({"query": '{repository(owner:"other"){id}}'}))
        refused = self.ran(f"curl -sS --json {body} https://{API}/graphql; curl -sS http://hallpass.internal/v1/denials"
                           "; false", *flags)
        advice = f"graphql:query=repository{{owner=OWNER}} {API}/graphql"
        self.assertEqual(self.advised(refused), [advice], refused.stderr)
        self.assertIn("not with these arguments", refused.stdout)
        self.assertIn(advice, refused.stdout)
        self.assertIn("{owner=OWNER}", self.output("hallpass audit suggest --run last"))
        checked = self.shell(shlex.join(["hallpass", "check", *flags, "--action", "graphql:query=repository{owner=b}",
                                         f"https://{API}/graphql"]))
        self.assertIn(f"repository{{owner=b}} {API}/graphql", checked.stdout)

    def test_check_points_to_actions_at_a_repository(self) -> None:
        checked = self.shell("hallpass check --allow github:acme/app https://github.com/acme/app")
        self.assertIn("--action", checked.stdout)

    def test_an_unreadable_query_is_not_learnt(self) -> None:
        hashed = post(f"{API}/graphql", {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "ab"}}})
        self.assert_passes(self.ran(hashed + tool("get_issue"), "--learn", "--inspect"))
        suggested = self.output("hallpass audit suggest --run last")
        self.assertEqual(re.findall('- "(.*)"', suggested), [f"mcp:tool=get_issue https://{API}/mcp"])
        self.assertIn(f"# Left out: a request to https://{API}/graphql", suggested)

    def test_replay_counts_what_it_cannot_judge(self) -> None:
        self.assert_passes(self.confined(tool("get_issue"), f"mcp:tool {API}/mcp"))
        config = self.folder / "stricter.yaml"
        settings = json.loads(self.configure().read_text())
        settings.setdefault("inspect", {})["enabled"] = True
        settings.setdefault("policy", {}).update(deny=[f"mcp:tool{{repo=x}} {API}/mcp"])
        config.write_text(json.dumps(settings))
        replayed = self.shell(f"hallpass audit replay --run last --against {config}")
        self.assertIn("1 decisions could not be judged", replayed.stdout, replayed.stderr)

    def test_what_was_reported_becomes_a_profile(self) -> None:
        observed = self.ran(WORK, "--task", "job", "--unlisted", "report", "--inspect")
        self.assert_passes(observed)
        self.assertRegex(observed.stderr, f"would deny {GIT}:443: host_not_allowed for .*git:push=agent/fix")
        self.assertRegex(self.output("hallpass audit search --run last"), "would_deny=.* actions: git:push=agent/fix")
        summary = json.loads(self.output("hallpass audit summary --run last --json"))
        self.assertIn({"host": API, "port": 443, "action": "mcp:tool=get_issue", "allowed": 1, "denied": 0,
                       "would_deny": 1}, summary["actions"])
        self.assertEqual({row["host"] for row in summary["would_deny"]}, {GIT, API, MODELS, f"files.{DOMAIN}"})
        self.assertCountEqual(json.loads(self.output("hallpass audit suggest --run last --json"))["allow"], LEARNT)

        config = self.folder / "learnt.yaml"
        settings = json.loads(self.configure().read_text())
        config.write_text(self.output("hallpass audit suggest --run last")
                          + "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))
        flags = ("--config", str(config), "--profile", "job")
        self.assert_passes(self.ran(WORK, *flags))
        self.assertIn("remote rejected", self.ran("git -C app push origin HEAD:main", *flags).stderr)
        self.assertEqual(self.ran(tool("delete"), *flags).returncode, 1)

    def test_learning_saves_actions_once(self) -> None:
        # The second run makes the same commit, so its push names no branch.
        self.env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")
        self.assert_passes(self.ran(WORK, "--learn", "--save", "--inspect"))
        saved = (self.work / ".hallpass.yaml").read_text()
        self.assertCountEqual([rule.strip("\"'") for rule in re.findall("- (.*)", saved)], LEARNT)
        self.assertIn("nothing to add", self.ran(WORK, "--learn", "--save", "--inspect").stderr)
