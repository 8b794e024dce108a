"""Receipts for requests that a real client sent and an operator answered."""
import json

from test_asking import API, ASK_TO_DELETE, MCP, WWW, Holding, Json, tool_call


class Receipts(Holding):
    def receipt_of(self, conditions: str) -> None:
        decision = json.loads(self.output(f"hallpass audit search --json {conditions}").splitlines()[-1])
        self.output(f"hallpass audit prove {decision['id']} > receipt; hallpass audit key > key")

    def told(self, flags: str = "") -> Json:
        return dict(self.command(f"receipt verify receipt --key key {flags}"))

    def settle(self, grant: Json, body: str, verb: str, flags: str = "") -> None:
        client = self.call(grant, body)
        self.answer(verb, self.pending(1)[0], flags)
        self.assert_gets(client, "hello" if verb == "approve" else "approval_rejected")

    def test_the_deletion_of_47_records(self) -> None:
        grant = self.grant(ASK_TO_DELETE)
        body = tool_call("delete_records", count=47)
        (self.work / "47").write_text(body)
        (self.work / "48").write_text(body.replace("47", "48"))
        self.settle(grant, body, "approve")
        self.settle(grant, tool_call("delete_\u202e\u009b2J"), "reject")
        self.assert_gets(self.call(grant, tool_call("get")))

        self.receipt_of("--action 'mcp:tool=delete_r*'")
        told = self.told(f"--body 47 --target {MCP}")
        self.assertEqual((told["approval"]["event"], told["close"]["status"]), ("approved", 200))
        self.assertIn(f"{told['approval']['decided_by']} approved this very request", "\n".join(told["story"]))
        for flags in ("--body 48", "--body missing", "--target /other"):
            self.assertEqual(self.shell(f"hallpass receipt verify receipt --key key {flags}").returncode, 1)

        self.receipt_of("--action mcp:tool --verdict deny")
        for flags in ("", "--json"):
            story = self.output(f"hallpass receipt verify receipt --key key {flags}")
            self.assertIn("rejected this very request", story)
            self.assertNotIn("\u009b", story)
            self.assertTrue(flags or story.isascii())

        self.receipt_of("--action mcp:tool=get")
        self.assertIn("no digest", self.shell("hallpass receipt verify receipt --key key --body 47").stderr)

        self.output("hallpass audit prove --task agent > receipt")
        self.assertEqual(self.told("--body 47")["matches"], [told["decision"]["id"]])
        self.assertEqual(self.command("audit replay")["differing"], 0)

    def test_approvals_of_rules_and_of_tunnels(self) -> None:
        grant = self.grant(f"{ASK_TO_DELETE} --unlisted ask")
        self.settle(grant, tool_call("delete_records", count=1), "approve", "--for 10m")
        self.assert_gets(self.call(grant, tool_call("delete_records", count=2)))
        self.receipt_of(f"--host {API} --action mcp:tool")
        self.assertIn("may have been another", "\n".join(self.told()["story"]))
        client = self.send(grant, f"https://{WWW}/")
        self.answer("approve", self.pending(1)[0])
        self.assert_gets(client)
        self.receipt_of(f"--host {WWW}")
        self.assertIn("approved a tunnel", "\n".join(self.told()["story"]))
        self.assertEqual(self.command("audit replay")["differing"], 0)

    def test_a_transfer_that_is_cut(self) -> None:
        self.site.publish(f"{WWW}/*", bytes(4 << 20))
        self.send(self.grant(f"--allow {WWW} --max-bytes-down 100kB"), f"https://{WWW}/large", "-o", "/dev/null").wait()
        self.assert_recorded(type="close", end="quota_exceeded")
        self.receipt_of("--verdict allow")
        self.assertEqual([stop["reason"] for stop in self.told()["stops"]], ["quota_exceeded"])
