"""The main job, done by an installed hallpass. scripts/test-install runs each class against a root of its own.

The client and the origin stay outside that root, so that their libraries cannot stand in for missing ones.
"""
import json
import os
import shlex
import socket
import subprocess
from pathlib import Path

from lab import CHECKOUT, Lab
from network import DOMAIN, ORIGIN

WWW, API = f"www.{DOMAIN}", f"api.{DOMAIN}"
UNPRIVILEGED = "setpriv --init-groups --no-new-privs --bounding-set -all --reuid {0} --regid {0}"


class Installed(Lab):
    def setUp(self) -> None:
        super().setUp()
        self.root, self.enter = Path(os.environ["HALLPASS_ROOT"]), os.environ["HALLPASS_ENTER"]
        self.site.publish(f"{WWW}/", b"hello")
        self.network = f"dns: {{servers: [{self.dns.endpoint}]}}\npolicy: {{internal: [{{networks: [{ORIGIN}]}}]}}\n"

    def inside(self, script: str, status: int = 0) -> str:
        outcome = self.shell(shlex.join([self.enter, "sh", "-ec", script]))
        self.assertEqual(outcome.returncode, status, f"{script}\n{outcome.stdout}{outcome.stderr}")
        return outcome.stdout

    def start_inside(self, command: str, state: str) -> subprocess.Popen[bytes]:
        (self.folder / "state").symlink_to(self.root / state.lstrip("/"))
        with open(self.folder / "servers.log", "ab") as log:
            server = subprocess.Popen([self.enter, *shlex.split(command)], stdout=log, stderr=log)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        self.until("the proxy to start", (self.folder / "state/admin.sock").exists)
        return server

    def append(self, file: str, text: str) -> None:
        with open(self.root / file.lstrip("/"), "a") as opened:
            opened.write(text)

    def do_the_job(self, hallpass: str) -> None:
        grant = json.loads(self.inside(f"{hallpass} grant create --task job --allow {WWW} --json"))
        self.env |= grant["env"]
        self.assertEqual(self.shell(f"curl -fsS https://{WWW}/").stdout, "hello")
        self.assert_recorded(task="job", host=WWW, verdict="allow")
        self.assert_denied(self.shell(f"curl -fsSv https://{API}/"), API)
        self.inside(f"{hallpass} grant revoke --task job")
        self.assertIn("grant_revoked", self.shell(f"curl -sS http://{WWW}/").stdout)
        self.inside(f"{hallpass} audit verify")

    def assert_documented(self, prefix: str, zsh: str) -> None:
        self.assertIn("hallpass grant create", self.inside(f"zcat {prefix}/share/man/man1/hallpass.1.gz"))
        for shell, file in {"bash": "bash-completion/completions/hallpass", "zsh": f"zsh/{zsh}/_hallpass",
                            "fish": "fish/vendor_completions.d/hallpass.fish"}.items():
            self.inside(f"hallpass completions {shell} | cmp - {prefix}/share/{file}")

    def assert_run_confines(self, user: str) -> None:
        """`run` needs no configuration, and leaves a log that its user can read."""
        hallpass = f"{UNPRIVILEGED.format(user)} env HOME=/home/{user} hallpass"
        self.inside(f"{hallpass} run --allow {WWW} -- hallpass connect {API} 443", status=1)
        self.assertIn("host_not_allowed", self.inside(f"{hallpass} audit search --run last"))


class Package(Installed):
    def unit(self, key: str) -> list[str]:
        lines = (self.root / "lib/systemd/system/hallpass.service").read_text().splitlines()
        return [line.partition("=")[2].replace("$$", "$") for line in lines if line.startswith(f"{key}=")]

    def test_the_service_starts_serves_reloads_and_stops(self) -> None:
        self.assert_documented("/usr", "vendor-completions")
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind("\0manager")
        manager.settimeout(20)
        as_service = UNPRIVILEGED.format(*self.unit("User"))
        server = self.start_inside(f"{as_service} env NOTIFY_SOCKET=@manager {self.unit('ExecStart')[0]}",
                                   "/var/lib/hallpass")
        self.assertEqual(manager.recv(100), b"READY=1")

        self.inside("useradd -m --groups hallpass member; useradd -m stranger")
        self.inside("sudo hallpass grant create --task first --allow example.com")
        self.assertIn("first", self.inside("sudo -u member hallpass grant list"))
        self.inside("sudo -u stranger hallpass grant list", status=1)
        self.assert_run_confines("stranger")

        self.append("/etc/hallpass/hallpass.yaml", self.network)
        for command in self.unit("ExecReload"):
            self.inside(f"MAINPID={server.pid} {as_service} {command}")
        self.assertEqual([manager.recv(100).split()[0] for _ in range(2)], [b"RELOADING=1", b"READY=1"])
        self.do_the_job("sudo hallpass")
        # Root's commands must leave nothing that the service cannot open.
        self.assertEqual(self.inside("find /var/lib/hallpass ! -user hallpass"), "")
        server.terminate()
        self.assertEqual((manager.recv(100), server.wait(20)), (b"STOPPING=1", 0))


class Image(Installed):
    def test_the_command_serves_as_the_user(self) -> None:
        lines = (CHECKOUT / "deploy/Dockerfile").read_text().splitlines()
        said = {word: rest for word, _, rest in (line.partition(" ") for line in lines)}
        user = UNPRIVILEGED.format(said["USER"].partition(":")[0])
        self.append("/etc/hallpass/hallpass.yaml", self.network)
        self.start_inside(f"{user} {shlex.join(json.loads(said['ENTRYPOINT']) + json.loads(said['CMD']))}",
                          "/var/lib/hallpass")
        self.inside(f"{user} {shlex.join(json.loads(said['HEALTHCHECK'].removeprefix('CMD')))}")
        self.do_the_job(f"{user} hallpass")
        self.assertIn("listening on 0.0.0.0:3128", (self.folder / "servers.log").read_text())
        self.assertIn("libpq.so.5", self.inside("ldconfig -p"))
        self.inside(f"{user} hallpass gateway rules --sidecar | nft -f -; {user} touch /run/hallpass/agent.env")


class Source(Installed):
    def test_it_serves_an_ordinary_user(self) -> None:
        self.assertEqual(self.inside("command -v hallpass"), "/usr/local/bin/hallpass\n")
        self.assert_documented("/usr/local", "site-functions")
        self.inside("useradd -m person")
        self.assert_run_confines("person")
        self.append("/home/person/hallpass.yaml", self.network)
        hallpass = f"{UNPRIVILEGED.format('person')} env HOME=/home/person HALLPASS_CONFIG=/home/person/hallpass.yaml"
        self.start_inside(f"{hallpass} hallpass serve", "/home/person/.local/state/hallpass")
        self.do_the_job(f"{hallpass} hallpass")
