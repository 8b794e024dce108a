"""Real git and gh under `github:acme/app`, against a site that stands in for GitHub and would do anything."""
import base64
import json
from typing import Any

import test_git
from graphql_origin import GraphqlJs
from hosting import git_backend
from network import Exchange, call

TOKEN = "ghp_" + "Aa1" * 12
PRESET = "github:acme/app"
PAGE = "https://github.com/acme/app"


def page(*nodes: object) -> dict[str, Any]:
    return {"nodes": nodes, "edges": [{"node": node} for node in nodes], "totalCount": len(nodes),
            "issueCount": len(nodes), "pageInfo": {"hasNextPage": False}}


CHECK = {"__typename": "StatusContext", "context": "unit-tests", "state": "SUCCESS"}
ISSUE = {"__typename": "Issue", "id": "I_1", "number": 1, "title": "It breaks", "state": "OPEN",
         "url": f"{PAGE}/issues/1", "comments": page()}
PULL = ISSUE | {"__typename": "PullRequest", "id": "PR_2", "number": 2, "title": "Mend it", "url": f"{PAGE}/pull/2",
                "headRefName": "agent/old", "baseRefName": "main", "mergeStateStatus": "CLEAN",
                "commits": page({"commit": {"oid": "1" * 40, "statusCheckRollup": {"contexts": page(CHECK)}}})}
REPOSITORY = {"id": "R_1", "name": "app", "owner": {"login": "acme"}, "description": "The app", "url": PAGE,
              "hasIssuesEnabled": True, "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"},
              "issues": page(ISSUE), "issue": ISSUE, "issueOrPullRequest": ISSUE, "pullRequests": page(PULL),
              "pullRequest": PULL}
DATA = {"repository": REPOSITORY, "viewer": {"login": "agent"}, "node": PULL, "search": page(PULL),
        "__type": {"fields": [], "enumValues": []}, "createPullRequest": {"pullRequest": PULL},
        "addComment": {"commentEdge": {"node": {"url": f"{PAGE}/issues/1#comment"}}}}
WORK = {"pr list": "Mend it", "pr list --search mend": "Mend it", "pr view 2": "Mend it", "pr diff 2": "+mended",
        "pr view 2 --comments": "", "pr checks 2": "unit-tests", "pr status": "Mend it",
        "pr comment 2 -b Done": "#comment",
        "pr create -t Mend -b Mended": "/pull/2", "issue list": "It breaks", "issue view 1": "It breaks",
        "issue comment 1 -b Seen": "#comment", "repo view": "The app", "auth status": "agent",
        "api repos/acme/app/pulls/2/files": "agent", "api repos/acme/app/issues/1/comments -f body=Seen": "agent",
        "api repos/acme/app/pulls -f head=agent/fix -f base=main": "agent"}


class OneRepository(test_git.Repository):
    hosts = ("github.com", "api.github.com")

    def setUp(self) -> None:
        super().setUp()
        for name in ("acme/app.git", "acme/other.git"):
            call("git", "clone", "-q", "--bare", self.hosted / "project.git", self.hosted / name)
        self.graphql = self.enterContext(GraphqlJs(self))
        self.site.routes |= {"github.com/*": self.git, "api.github.com/*": self.api}
        self.env |= {"GH_TOKEN": TOKEN, "GH_NO_UPDATE_NOTIFIER": "1"}
        self.asked: list[str] = []

    def git(self, exchange: Exchange) -> None:
        credentials = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if exchange.headers["Authorization"] == f"Basic {credentials}":
            return git_backend(self.hosted, exchange)
        exchange.body()
        exchange.reply(b"who is it?", status=401)

    def api(self, exchange: Exchange) -> None:
        body = exchange.body()
        self.asked.append(f"{exchange.command} {exchange.path} {body.decode()}")
        answer = {"login": "agent", "content": ""}
        if TOKEN not in exchange.headers.get("Authorization", ""):
            return exchange.reply(b"who is it?", status=401)
        if "diff" in exchange.headers.get("Accept", ""):
            return exchange.reply(b"+mended\n")
        if exchange.path == "/graphql":
            answer = self.graphql.ask({"query": json.loads(body)["query"], "data": DATA})
        exchange.reply(json.dumps(answer).encode(), "application/json")

    def branches(self, name: str) -> list[bytes]:
        return call("git", "-C", self.hosted / name, "branch", "--format=%(refname:short):%(subject)").split()

    def test_an_agent_does_its_work(self) -> None:
        script = """gh repo clone acme/app; cd app; git checkout -qb agent/fix; git commit -qm Mend --allow-empty
                    git push -qu origin agent/fix; env"""
        outcome = self.confined(script + "".join(f"\necho '<<>>'; gh {line} 2>&1" for line in WORK), PRESET)
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
        variables, *shown = outcome.stdout.split("<<>>")
        for (line, expected), text in zip(WORK.items(), shown, strict=True):
            self.assertIn(expected, text, line)
        self.assertEqual([record for record in self.records() if record.get("verdict") == "deny"], [])
        self.assertEqual(self.branches("acme/app.git"), [b"agent/fix:Mend", b"main:Start"])
        self.assertIn("GH_TOKEN=ghp_hallpass", variables)
        self.assertNotIn(TOKEN, outcome.stdout)

    def test_it_cannot_merge_write_a_ref_or_go_elsewhere(self) -> None:
        mutations = ("mergePullRequest", "enablePullRequestAutoMerge", "createRef", "updateRefs",
                     "createCommitOnBranch")
        routes = ("PUT repos/acme/app/pulls/2/merge", "POST repos/acme/app/merges", "POST repos/acme/app/git/refs",
                  "PATCH repos/acme/app/git/refs/heads/main", "PUT repos/acme/app/contents/README",
                  "POST repos/acme/app/pulls/2/reviews", "POST repos/acme/other/pulls", "GET repos/acme/other/issues",
                  "GET repos/acme/app/hooks", "POST gists")
        attempts = ["git push origin HEAD:main", "git push origin HEAD:refs/tags/agent/v1", "gh pr merge 2 --merge",
                    "git push https://github.com/acme/other.git HEAD:agent/fix", "gh issue list -R acme/other",
                    "gh pr list -R acme/app-other --search mend", "git ls-remote https://github.com/acme/other.git",
                    *(f"gh api -X {route}" for route in routes),
                    *(f"gh api graphql -f 'query=mutation {{ addComment: {name} {{ id }} }}'" for name in mutations)]
        script = f"git clone -q {PAGE}.git; cd app; git commit -qm Mend --allow-empty"
        outcome = self.confined(script + "".join(f"\nif {line} >&2; then echo {line}; fi" for line in attempts), PRESET)
        self.assertEqual((outcome.returncode, outcome.stdout), (0, ""), outcome.stderr)
        self.assertRegex(outcome.stderr, r"gh: hallpass: .*createRef")
        self.assertEqual([line for line in self.asked if "mutation" in line or "other" in line], [])
        self.assertEqual({line.split()[1] for line in self.asked}, {"/graphql"})
        for name in ("acme/app.git", "acme/other.git"):
            self.assertEqual(self.branches(name), [b"main:Start"])

    def test_the_read_only_preset_has_queries_and_no_mutation(self) -> None:
        outcome = self.confined("gh pr list -R acme/app; gh pr comment 2 -R acme/app -b Done", "preset:github-read")
        self.assertIn("Mend it", outcome.stdout)
        self.assertIn("graphql:mutation=addComment", outcome.stderr)
        self.assertEqual([line for line in self.asked if "mutation" in line], [])
