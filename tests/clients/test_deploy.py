"""The unit, the alert rules, the orchestrator, the manual page and the completions."""
import json
import os
import re
import shlex
import socket
import subprocess

from lab import CHECKOUT, PROGRAM, Lab
from network import DOMAIN

DEPLOY = CHECKOUT / "deploy"
WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"


class Checked(Lab):
    def output(self, script: str) -> str:
        outcome = self.shell(script)
        self.assertEqual((outcome.returncode, outcome.stderr), (0, ""), outcome.stdout)
        return outcome.stdout


class Service(Checked):
    def test_systemd_finds_no_fault_in_the_unit_and_little_exposure(self) -> None:
        unit = (DEPLOY / "debian/hallpass.service").read_text()
        (self.work / "hallpass.service").write_text(unit.replace("/usr/bin/hallpass", str(self.bin / "hallpass")))
        self.output("systemd-analyze verify --man=no ./hallpass.service")
        self.output("systemd-analyze security --offline=true --threshold=15 ./hallpass.service")

    def test_the_examples_in_the_packaged_configuration_are_valid(self) -> None:
        text = (DEPLOY / "debian/hallpass.yaml").read_text()
        (self.work / "all.yaml").write_text(re.sub(r"^#(?=\w|  )", "", text, flags=re.MULTILINE))
        self.assertIn("python-build", self.output("hallpass config check all.yaml --json"))

    def test_root_makes_no_ca_that_the_service_could_not_read(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can be two users")
        state = self.make("state")
        os.chown(state, 65532, 65532)
        refused = self.shell("hallpass ca")
        self.assertEqual((refused.returncode, list(state.iterdir())), (1, []))
        self.assertIn("run this as the user who owns", refused.stderr)
        made = self.output("chown 0 ../state; hallpass ca")
        self.assertEqual(self.output("chown -R 65532 ../state; hallpass ca"), made)

    def test_root_is_told_how_to_give_the_service_its_state_directory_back(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can be two users")
        os.chown(self.make("volume"), 65532, 65532)
        (self.folder / "state").symlink_to("volume")
        server = self.start([PROGRAM, "serve"])
        self.until("the proxy to start", (self.folder / "state/admin.sock").exists)
        server.terminate()
        server.wait()
        self.assertNotEqual(self.output("find ../volume -user 0"), "")
        [mend] = re.findall("chown .*", (self.folder / "servers.log").read_text())
        self.assertEqual(self.output(f"{mend}; find ../volume -user 0"), "")

    def test_the_unit_may_write_the_packaged_trust_folder_and_keeps_trying_to_start(self) -> None:
        unit = dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / "debian/hallpass.service").read_text(), re.MULTILINE))
        self.assertIn(f"trust_dir: /run/{unit['RuntimeDirectory']}\n", (DEPLOY / "debian/hallpass.yaml").read_text())
        # systemd gives up after five starts in ten seconds.
        self.assertGreater(int(unit["RestartSec"]), 2)

    def test_the_images_command_listens_where_the_configuration_says(self) -> None:
        [command] = re.findall(r"^CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
        self.start([PROGRAM, *json.loads(command)])
        log = self.folder / "servers.log"
        self.until("the proxy to start", lambda: "listening on" in log.read_text())
        self.assertIn("listening on 127.0.0.1:", log.read_text())

    def test_the_service_manager_hears_of_start_reload_and_stop(self) -> None:
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(str(self.folder / "notify"))
        manager.settimeout(20)
        server = self.enterContext(subprocess.Popen([PROGRAM, "serve"], stderr=subprocess.DEVNULL,
                                                    env=self.env | {"NOTIFY_SOCKET": manager.getsockname()}))
        self.addCleanup(server.kill)
        self.assertEqual(manager.recv(100), b"READY=1")
        self.output("hallpass grant list --json")
        # The server goes on after a reload that fails, so it is ready then too.
        (self.folder / "hallpass.json").write_text("{")
        self.output(f"kill -HUP {server.pid}")
        self.assertRegex(manager.recv(100), rb"^RELOADING=1\nMONOTONIC_USEC=\d+$")
        self.assertEqual(manager.recv(100), b"READY=1")
        server.terminate()
        self.assertEqual((manager.recv(100), server.wait(20)), (b"STOPPING=1", 0))

    def test_a_service_manager_that_is_gone_stops_nothing(self) -> None:
        self.env["NOTIFY_SOCKET"] = str(self.folder / "gone")
        self.serve()
        self.until("a warning", lambda: "service manager" in (self.folder / "servers.log").read_text())
        self.output("hallpass grant list --json")


class Alerts(Checked):
    settings = {"metrics": {"listen": "127.0.0.1:9464"}}

    def test_the_rules_pass_promtool_and_their_own_tests(self) -> None:
        self.wrap("promtool")
        self.output(f"cd {shlex.quote(str(DEPLOY))}/prometheus; promtool check rules --lint-fatal alerts.yaml; "
                    "promtool test rules alerts_test.yaml")

    def test_the_rules_name_only_what_the_server_exports(self) -> None:
        self.serve()
        metrics = self.output("curl -fsS http://127.0.0.1:9464/metrics")
        rules = (DEPLOY / "prometheus/alerts.yaml").read_text()
        names = set(re.findall(r"hallpass_\w+", rules))
        labels = {f'{label}="{value}"' for label, values in re.findall(r'(reason|verdict)[=!~]+"(.*?)"', rules)
                  for value in values.split("|")}
        self.assertTrue(names and labels)
        self.assertLessEqual(names, set(re.findall(r"^\w+", metrics, re.MULTILINE)))
        self.assertLessEqual(labels, set(re.findall(r'\w+="\w+"', metrics)))


class Orchestrator(Checked):
    def orchestrate(self, *command: str, rule: str = WWW) -> int:
        self.serve()
        words = [str(DEPLOY / "orchestrator.py"), "job", "--allow", rule, "--", *command]
        return self.shell(shlex.join(words)).returncode

    def assert_revoked(self) -> dict[str, int]:
        grants = json.loads(self.output("hallpass grant list --all --json"))["items"]
        self.assertEqual([grant["state"] for grant in grants], ["revoked"])
        return dict(json.loads((self.work / "job.summary.json").read_text())["totals"])

    def test_it_passes_on_the_status_and_keeps_the_summary(self) -> None:
        self.site.publish(f"{WWW}/", bytes(5000))
        self.assertEqual(self.orchestrate("sh", "-c", f"curl https://{WWW}/ https://{API}/; exit 7"), 7)
        totals = self.assert_revoked()
        self.assertEqual((totals["allowed"], totals["denied"]), (1, 1))
        self.assertGreater(totals["bytes_down"], 5000)

    def test_it_revokes_when_the_job_cannot_start(self) -> None:
        self.assertEqual(self.orchestrate("no-such-program"), 125)
        self.assert_revoked()

    def test_it_revokes_when_it_is_told_to_stop(self) -> None:
        self.assertEqual(self.orchestrate("sh", "-c", "sleep 0.2; kill $PPID; exec sleep 600"), 143)
        self.assert_revoked()

    def test_it_revokes_at_the_server_that_its_flags_name(self) -> None:
        self.serve()
        for number, flags in enumerate(('--config "$HALLPASS_CONFIG"', "--state-dir=../state")):
            self.output(f"env -u HALLPASS_CONFIG {shlex.quote(str(DEPLOY))}/orchestrator.py job {flags} -- true")
            grants = json.loads(self.output("hallpass grant list --all --json"))["items"]
            self.assertEqual([grant["state"] for grant in grants], ["revoked"] * (number + 1))

    def test_it_starts_no_job_without_a_grant(self) -> None:
        self.assertEqual(self.orchestrate("touch", "started", rule="*.com"), 125)
        self.assertFalse((self.work / "started").exists())


class Reference(Checked):
    CASES = {"gra": "grant", "grant rev": "revoke", "grant create --allow-": "--allow-file",
             "audit tail -n 5 --fol": "--follow", "serve --config conf": "config.yaml",
             "config check conf": "config.yaml"}

    def setUp(self) -> None:
        super().setUp()
        (self.work / "config.yaml").touch()

    def test_the_manual_is_sound_and_has_every_command_and_option(self) -> None:
        self.output("hallpass manual | mandoc -T lint -W error")
        page = re.sub(".\b", "", self.output("hallpass manual | mandoc -T ascii"))
        commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) *(?=[A-Z])", self.output("hallpass --help"), re.MULTILINE)
        self.assertIn("grant create", commands)
        for command in commands:
            self.assertIn(f"\n   hallpass {command}\n", page)
        for option in re.findall(r"--[a-z-]+", self.output("hallpass grant create --help")):
            self.assertIn(option, page)

    def test_bash_completes(self) -> None:
        (self.work / "complete").write_text("""source <(hallpass completions bash)
            COMP_WORDS=(hallpass "$@") COMP_CWORD=$#; _hallpass; echo "${COMPREPLY[*]}"\n""")
        for typed, offered in self.CASES.items():
            # bash itself offers the files.
            self.assertEqual(self.output(f"bash complete {typed}").strip(), offered.replace("config.yaml", ""), typed)

    def test_fish_completes(self) -> None:
        for typed, offered in self.CASES.items():
            listed = self.output(f"fish -N -c 'hallpass completions fish | source; complete -C \"hallpass {typed}\"'")
            self.assertEqual(listed.split()[:1], [offered], typed)

    def test_zsh_completes(self) -> None:
        (self.work / "setup").write_text("fpath=($PWD $fpath); autoload compinit; compinit -u -D; PS1=\n"
                                         'hallpass() { print -r -- "$*" >>typed; }\n')
        (self.work / "complete").write_text("""zmodload zsh/zpty; zpty shell TERM=vt100 zsh -f -i
            zpty -w shell 'source ./setup; print re""ady'; zpty -r shell line '*ready*'
            for typed; do zpty -w shell "hallpass $typed"$'\\t'; done
            zpty -w shell 'print do""ne'; zpty -r shell line '*done*'\n""")
        self.output(f"hallpass completions zsh >_hallpass; zsh -f complete {shlex.join(self.CASES)}")
        self.assertEqual([line.split()[-1] for line in (self.work / "typed").read_text().splitlines()],
                         list(self.CASES.values()))

    def test_another_shell_is_refused(self) -> None:
        outcome = self.shell("hallpass completions csh")
        self.assertEqual((outcome.returncode, outcome.stdout), (2, ""))
        self.assertIn("bash, zsh or fish", outcome.stderr)
