"""The commands that read the logs of every run as one."""
import json
from typing import Any

from lab import PROGRAM, Lab
from network import DOMAIN

WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"


class AllRuns(Lab):
    def fetch(self, task: str, host: str) -> None:
        self.output(f"hallpass run --task {task} --allow {WWW} -- curl -s http://{host}/")

    def ids(self) -> list[str]:
        return [run["id"] for run in json.loads(self.output("hallpass audit runs --json"))["items"]]

    def decisions(self, text: str) -> list[tuple[str, str, str]]:
        records: list[dict[str, Any]] = [json.loads(line) for line in text.splitlines()]
        times = [record["time"] for record in records]
        self.assertEqual(times, sorted(times))
        return [(record["run"], record["task"], record["host"]) for record in records if record["type"] == "decision"]

    def test_runs_that_overlap_are_merged_by_time_and_a_live_one_is_named(self) -> None:
        self.start([PROGRAM, "run", "--task", "long", "--allow", WWW, "--write", self.work, "--", "sh", "-c",
                    f"curl -s http://{WWW}/; until [ -e {self.work}/go ]; do sleep 0.05; done; curl -s http://{API}/;"
                    f"while [ -e {self.work}/go ]; do sleep 0.05; done"])
        self.assert_recorded(type="close", task="long")
        self.fetch("short", WWW)
        (self.work / "go").touch()
        self.assert_recorded(host=API)
        long, short = self.ids()
        found = self.shell("hallpass audit search --run all --json")
        self.assertEqual((found.returncode, self.decisions(found.stdout)),
                         (0, [(long, "long", WWW), (short, "short", WWW), (long, "long", API)]))
        self.assertIn(f"run {long} is live", found.stderr)
        self.assertRegex(self.output("hallpass audit search --run all --verdict deny"), rf"^{long} .*{API}.*\n$")
        summary = json.loads(self.output("hallpass audit summary --run all --json"))
        self.assertEqual([(run["run"], run["allowed"], run["denied"]) for run in summary["runs"]],
                         [(long, 1, 1), (short, 1, 0)])

    def test_a_damaged_run_is_named_and_hides_nothing(self) -> None:
        self.assertIn("there is no run", self.shell("hallpass audit search --run all").stderr)
        self.fetch("one", WWW)
        self.fetch("two", API)
        one, two = self.ids()
        file, = (self.folder / "state/runs" / one / "audit").glob("*.jsonl")
        first, *rest = file.read_text().splitlines(keepends=True)
        file.write_text("".join(["nonsense\n", first[:90] + "\n", *rest]))
        found = self.shell("hallpass audit search --run all --json")
        self.assertEqual(self.decisions(found.stdout), [(one, "one", WWW), (two, "two", API)])
        summary = self.shell("hallpass audit summary --run all")
        self.assertIn("1 allowed, 1 denied", summary.stdout)
        for outcome in (found, summary):
            self.assertEqual((outcome.returncode, one in outcome.stderr, two in outcome.stderr), (1, True, False))
        self.assertEqual(self.shell("hallpass audit replay --run all").returncode, 2)

    def test_a_task_is_proved_across_runs(self) -> None:
        for task, host in (("job", WWW), ("other", WWW), ("job", API)):
            self.fetch(task, host)
        suggested = json.loads(self.output("hallpass audit suggest --run all --task job --json"))
        self.assertEqual((suggested["allow"], suggested["denied"]), ([f"http://{WWW}"], [f"http://{API}"]))
        self.output("hallpass audit prove --run all --task job > receipt; hallpass audit key --run all > keys")
        told = json.loads(self.output("hallpass receipt verify receipt --key keys --json"))
        self.assertEqual([request["decision"]["host"] for request in told["requests"]], [WWW, API])
        self.assertTrue(told["complete"])
        self.output("iconv -f utf-8 -t utf-16 receipt | hallpass receipt verify - --key keys")
        lacking = self.shell('hallpass receipt verify receipt --key "$(hallpass audit key --run last)"')
        self.assertEqual((lacking.returncode, "none of the keys" in lacking.stderr), (1, True))
        first = told["requests"][0]["decision"]["id"]
        story = self.output(f"hallpass audit prove --run all {first} | hallpass receipt verify - --key keys")
        self.assertIn("It ended normally", story)
        for words in ("", f"{first} --task job", f"{first} --since 1h"):
            self.assertEqual(self.shell(f"hallpass audit prove --run last {words}").returncode, 2)
