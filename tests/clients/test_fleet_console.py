"""`hallpass console` at one node of a fleet, in Chromium."""
import json
import re

from browser import Browser
from database import ADDRESS, Database
from lab import PROGRAM, Lab
from network import DOMAIN

STORE = {"postgres": ADDRESS, "max_staleness": "1m"}


class FleetConsole(Lab):
    settings = {"store": {**STORE, "node": "here"}}

    def setUp(self) -> None:
        super().setUp()
        self.database = Database(self)
        self.assertEqual(self.shell("hallpass audit setup").returncode, 0)
        self.serve()
        self.there = self.folder / "there.json"
        self.there.write_text(json.dumps({"listen": "127.0.0.1:0", "state_dir": "there", "threads": 1,
                                          "dns": {"servers": [self.dns.endpoint]},
                                          "store": {**STORE, "node": "there"}}))
        self.start([PROGRAM, "serve", "--config", self.there])
        self.until("the other node", (self.folder / "there/admin.sock").exists)

    def open_console(self, *flags: str) -> None:
        self.start([PROGRAM, "console", *flags])
        log = self.folder / "servers.log"
        self.until("the link", lambda: "Open this link" in log.read_text())
        self.browser = Browser(self.folder / "profile", self.env)
        self.addCleanup(self.browser.close)
        self.browser.open(re.findall(r"^http://127\.0\.0\.1:\d+/#\w+$", log.read_text(), re.MULTILINE)[0])

    def shows(self, selector: str, *texts: str) -> None:
        self.until(f"{selector} to show {texts}", lambda: self.browser.texts(selector) == list(texts))

    def be_denied(self, task: str, flags: str = "") -> None:
        grant = json.loads(self.shell(f"hallpass grant create --task {task} --json {flags}").stdout)
        self.assertIn("host_not_allowed", self.shell(f"curl -si -x {grant['proxy_url']} http://www.{DOMAIN}/").stdout)

    def test_it_shows_every_node_and_rides_out_the_database(self) -> None:
        self.be_denied("early", f"--config {self.there}")
        self.open_console()
        self.shows("#status", "Live, all nodes")
        self.be_denied("late")
        self.shows("#feed td:nth-child(2)", "here", "there")

        self.database.stop()
        try:
            self.shows("#status", "Database unreachable")
        finally:
            self.database.start()
        self.shows("#status", "Live, all nodes")
        self.until("the node", lambda: self.shell(f"hallpass grant create --task probe --config {self.there}")
                   .returncode == 0)
        self.be_denied("last", f"--config {self.there}")
        self.shows("#feed td:nth-child(3)", "last", "late", "early")
        self.browser.type("#search", "there")
        self.shows("#feed td:nth-child(3)", "last", "early")
        self.shows("#deny-count", "3")

    def test_local_leaves_the_other_nodes_out(self) -> None:
        self.be_denied("far", f"--config {self.there}")
        self.be_denied("near")
        self.open_console("--local")
        self.shows("#status", "Live")
        self.shows("#feed td:nth-child(2)", "near")
