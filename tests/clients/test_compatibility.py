"""What an earlier release stored opens whole. Each archive in released/ was written by that release, and never changes.

To add those of a release: HALLPASS_RELEASE=VERSION scripts/test --clients test_compatibility
"""
import glob
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path
from typing import Any

from database import ADDRESS, Database, program
from lab import Lab
from network import DOMAIN, ORIGIN

CONFIG = f"""\
listen: 127.0.0.1:3128
state_dir: state
threads: 1
dns: {{servers: [127.0.0.1:5353]}}
policy:
  max_ttl: 24h
  ceiling: ["*.{DOMAIN}"]
  deny: [paste.{DOMAIN}]
  internal: [{{networks: [{ORIGIN}]}}]
presets: {{site: [www.{DOMAIN}]}}
profiles: {{build: {{allow: [preset:site], ttl: 24h, labels: {{agent: builder}}}}}}
inspect: {{enabled: true}}
audit: {{file_size: 4KiB, compress: true}}
alerts: {{rules: [{{when: new_host}}]}}
"""
# Each task's next request, and its answer.
EXPECTED = {"parent": "200", "child": "200", "reader": "200", "spent": "403 quota_exceeded",
            "revoked": "403 grant_revoked", "suspended": "403 grant_suspended"}


class Compatibility(Lab):
    dns_port = 5353
    config = CONFIG
    archives = Path(__file__).parent / "released"

    def setUp(self) -> None:
        super().setUp()
        self.env["HALLPASS_CONFIG"] = "hallpass.yaml"
        self.site.publish(f"www.{DOMAIN}/*", b"hello")

    def data(self, script: str) -> Any:
        return json.loads(self.output(script))

    def begin(self) -> None:
        with open(self.folder / "servers.log", "ab") as log:
            self.server = subprocess.Popen(["hallpass", "serve"], cwd=self.work, env=self.env, stdout=log, stderr=log)
        self.addCleanup(self.server.wait)
        self.addCleanup(self.server.kill)
        self.until("the proxy to start", (self.work / "state/admin.sock").exists)

    def end(self) -> None:
        self.server.send_signal(signal.SIGTERM)
        self.assertEqual(self.server.wait(60), 0)

    def answer(self, grant: dict[str, str]) -> str:
        return self.output(f"curl -so /dev/null -w '%{{http_code}} %header{{hallpass-reason}}' -x {grant['proxy_url']} "
                           f"http://www.{DOMAIN}/docs/a").strip()

    def write(self) -> None:
        (self.work / "hallpass.yaml").write_text(self.config)
        self.begin()
        flags = {"parent": "--profile build --delegation-depth 1", "spent": "--profile build --max-requests 1",
                 "reader": f"--allow 'GET www.{DOMAIN}/docs/**'", "revoked": "--profile build",
                 "suspended": "--profile build"}
        grants = {task: self.data(f"hallpass grant create --task {task} {more} --json") for task, more in flags.items()}
        ask = f"curl -fsx {grants['parent']['proxy_url']} http://hallpass.internal/v1/"
        grants["child"] = self.data(f"""{ask}delegations --json '{{"task": "child", "allow": ["www.{DOMAIN}"]}}'""")
        self.output(f"""{ask}approvals --json '{{"allow": ["git.{DOMAIN}"], "ttl": "5m", "why": "to fetch"}}'""")
        self.assertEqual({self.answer(grant) for grant in grants.values()}, {"200"})
        self.output(f"hallpass grant revoke --task revoked; hallpass grant suspend {grants['suspended']['id']}")
        self.until("a compressed file", lambda: any(self.work.glob("state/audit/*.gz")))
        self.end()
        decision = self.data("hallpass audit search --task child --type decision --json")["id"]
        self.output(f"hallpass audit prove {decision} > receipt.json; hallpass audit key > key; hallpass ca > ca.pem;"
                    "cp state/audit/checkpoint checkpoint; rm -r state/trust")
        kept = {task: {"proxy_url": grant["proxy_url"]} for task, grant in grants.items()}
        (self.work / "facts.json").write_text(json.dumps({"time": int(time.time()), "grants": kept}))

    def proven_decision(self) -> str:
        return str(json.loads(json.loads((self.work / "receipt.json").read_text())["entries"][0]["record"])["id"])

    def check(self) -> None:
        facts = json.loads((self.work / "facts.json").read_text())
        self.env.update({"LD_PRELOAD": glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0], "NO_FAKE_STAT": "1",
                         "FAKETIME": f"{facts['time'] + 5 - int(time.time()):+}", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                         "FAKETIME_FORCE_MONOTONIC_FIX": "0", "ASAN_OPTIONS": "verify_asan_link_order=0"})
        proof = "hallpass audit verify --key key --since checkpoint; hallpass audit replay"
        self.output(f"hallpass config check; {proof}")
        self.assertIn("child", self.output("hallpass receipt verify receipt.json --key key"))
        self.begin()
        self.assertEqual({task: self.answer(grant) for task, grant in facts["grants"].items()}, EXPECTED)
        self.assertIn("to fetch", self.output("hallpass approval list"))
        self.assertEqual(self.output("hallpass ca"), (self.work / "ca.pem").read_text())
        self.end()
        decision = self.proven_decision()
        self.output(f"{proof}; hallpass audit prove {decision} > new.json; hallpass receipt verify new.json --key key")

    def test_this_version_opens_what_it_wrote(self) -> None:
        self.write()
        if release := os.environ.get("HALLPASS_RELEASE"):
            self.output("set -C; tar -cz --owner=0 --group=0 --numeric-owner --sort=name * "
                        f"> {shlex.quote(str(self.archives / release))}.tar.gz")
        self.check()

    def test_this_version_opens_what_each_release_wrote(self) -> None:
        archives = sorted(self.archives.glob("*.tar.gz"))
        self.assertTrue(archives)
        for archive in archives:
            with self.subTest(archive.name), tarfile.open(archive) as files:
                shutil.rmtree(self.work)
                files.extractall(self.work)
                self.check()


class FleetCompatibility(Compatibility):
    """The same for a node of a fleet. Its archives also have a dump of the database."""

    config = CONFIG + f'store: {{postgres: "{ADDRESS}", node: first}}\n'
    archives = Compatibility.archives / "fleet"

    def setUp(self) -> None:
        super().setUp()
        Database(self)

    def write(self) -> None:
        super().write()
        # Older versions of psql do not know the \restrict lines.
        dump = self.output(f"{program('pg_dump')} --no-owner {ADDRESS}")
        (self.work / "database.sql").write_text(re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE))

    def check(self) -> None:
        self.output(f"{program('psql')} -Xq -v ON_ERROR_STOP=1 {ADDRESS} -c 'DROP SCHEMA IF EXISTS hallpass_audit, "
                    "public CASCADE; CREATE SCHEMA public' -f database.sql")
        super().check()
        decision = self.proven_decision()
        self.output("hallpass audit verify --fleet --key key --since checkpoint; "
                    f"hallpass audit prove --fleet {decision} > new.json; hallpass receipt verify new.json --key key")
