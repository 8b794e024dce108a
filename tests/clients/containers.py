"""Stands in for a container engine: runs the commands of deploy/ with their users, capabilities, volumes and networks.

The programs are this machine's, not the images', and nothing enforces a NetworkPolicy.
"""
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import yaml  # type: ignore[import]

from lab import CHECKOUT, PROGRAM, Lab, Outcome
from network import DOMAIN, Dns, call

DEPLOY = CHECKOUT / "deploy"
WWW = f"www.{DOMAIN}"
OUTSIDE = "192.0.2.10"

Document = dict[str, Any]


def read(name: str) -> str:
    return (DEPLOY / name).read_text().replace("example.com", WWW)


def parse(text: str) -> list[Document]:
    return list(yaml.safe_load_all(text))


def ip(*commands: str) -> None:
    for command in commands:
        call("ip", *command.split())


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class OutsideDns(Dns):
    def server_bind(self) -> None:
        self.server_address = (OUTSIDE, 53)
        super().server_bind()


@dataclass
class Container:
    network: str
    command: list[str]
    user: int
    capabilities: list[str] = field(default_factory=list)
    mounts: list[tuple[Path, str, bool]] = field(default_factory=list)  # Source, target, read-only.
    env: dict[str, str] = field(default_factory=dict)


class Engine(Lab):
    """The test's own network is the outside, with the site and a DNS server at OUTSIDE."""

    def setUp(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("containers run as several users, which takes root")
        ip(f"address replace {OUTSIDE} dev lo")
        self.enterContext(mock.patch("network.ORIGIN", OUTSIDE))
        self.enterContext(mock.patch("lab.Dns", OutsideDns))
        super().setUp()
        self.site.publish(f"{WWW}/", b"hello")
        self.etc = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/run")))
        self.etc.chmod(0o755)
        (self.etc / "ssl/certs").mkdir(parents=True)
        shutil.copy(self.roots, self.etc / "ssl/certs/ca-certificates.crt")
        (self.etc / "resolv.conf").write_text(f"nameserver {OUTSIDE}\n")
        (self.etc / "hosts").write_text("127.0.0.1 localhost\n")
        self.links = 0

    def bridge(self, name: str, gateway: str = "") -> None:
        """Without a gateway, the outside has no address on it."""
        ip(f"link add {name} up type bridge", *([f"address add {gateway}/16 dev {name}"] if gateway else []))
        self.addCleanup(ip, f"link delete {name}")

    def join(self, network: str, bridge: str, address: str, gateway: str = "", name: str = "") -> None:
        """Connects a network namespace, which is made if it is new, and enters `name` in everyone's /etc/hosts."""
        if not Path("/run/netns", network).exists():
            ip(f"netns add {network}", f"-n {network} link set lo up")
            self.addCleanup(ip, f"netns delete {network}")
        self.links += 1
        link = f"veth{self.links}"
        ip(f"link add {link} up master {bridge} type veth peer name {bridge} netns {network}",
           f"-n {network} link set {bridge} up", f"-n {network} address add {address}/16 dev {bridge}",
           *([f"-n {network} route add default via {gateway}"] if gateway else []))
        self.addCleanup(ip, f"link delete {link}")
        with open(self.etc / "hosts", "a") as hosts:
            hosts.write(f"{address} {name or network}\n")

    def volume(self, mode: int, owner: int = 0, files: dict[str, str] | None = None) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(mode)
        os.chown(folder, owner, owner)
        for name, text in (files or {}).items():
            # The one change to a configuration: the address guard would keep hallpass from the test's site.
            opening = f"policy: {{internal: [{{networks: [{OUTSIDE}]}}]}}\n" if name == "hallpass.yaml" else ""
            (folder / name).write_text(text + opening)
        return folder

    def invocation(self, container: Container, command: list[str]) -> list[str]:
        steps = ["layer=$(mktemp -d -p /run)", "mkdir $layer/changes $layer/scratch",
                 f"mount -t overlay overlay -o lowerdir={self.etc}:/etc,upperdir=$layer/changes,workdir=$layer/scratch"
                 " /etc", "mount -t tmpfs -o mode=755 tmpfs /var/lib", "mkdir -p /run/bin",
                 ": >>/run/bin/hallpass", f"mount --bind {shlex.quote(str(PROGRAM))} /run/bin/hallpass"]
        for source, target, read_only in container.mounts:
            steps += [f"mkdir -p {target}", f"mount --bind {source} {target}" + (" -o ro" if read_only else "")]
        bounds = ",".join(["-all", *(f"+{name.lower()}" for name in container.capabilities)])
        return ["nsenter", f"--net=/run/netns/{container.network}", "unshare", "--mount", "sh", "-ec",
                "; ".join([*steps, 'cd /; exec "$@"']), "sh", "setpriv", f"--reuid={container.user}",
                f"--regid={container.user}", "--clear-groups", "--no-new-privs", f"--bounding-set={bounds}",
                "env", "-i", "PATH=/run/bin:/usr/bin:/usr/sbin", *(f"{k}={v}" for k, v in container.env.items()),
                *command]

    def execute(self, container: Container, command: list[str] | str = "") -> Outcome:
        """Runs the container's command to its end, or another with the same user, network and volumes."""
        words = ["sh", "-ec", command] if command and isinstance(command, str) else list(command or container.command)
        return self.shell(shlex.join(self.invocation(container, words)))

    def succeed(self, container: Container, command: list[str] | str = "") -> str:
        outcome = self.execute(container, command)
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
        return outcome.stdout

    def launch(self, container: Container) -> subprocess.Popen[bytes]:
        with open(self.folder / "servers.log", "ab") as log:
            process = subprocess.Popen(self.invocation(container, container.command), stdin=subprocess.DEVNULL,
                                       stdout=log, stderr=log, start_new_session=True)
        self.addCleanup(process.wait)
        self.addCleanup(kill_group, process.pid)
        return process

    def until_succeeds(self, container: Container, command: list[str] | str) -> None:
        self.until(f"{command} to succeed", lambda: self.execute(container, command).returncode == 0)


class Cluster(Engine):
    def setUp(self) -> None:
        super().setUp()
        self.bridge("pods", "10.244.0.1")
        self.objects: dict[tuple[str, str], Document] = {}
        self.secrets: dict[str, dict[str, str]] = {}

    def apply(self, *files: str) -> None:
        for file in files:
            for item in parse(read(f"kubernetes/{file}")):
                self.objects[item["kind"], item["metadata"]["name"]] = item

    def address(self, name: str, service: str = "") -> str:
        """Gives a pod its network."""
        address = f"10.244.1.{self.links + 1}"
        self.join(name, "pods", address, "10.244.0.1", f"{service}.hallpass.svc.cluster.local" if service else "")
        ip(f"-n {name} route add 10.96.0.0/16 dev pods")
        return address

    def pod(self, workload: Document, network: str) -> list[tuple[Document, Container]]:
        """The workload's containers, in the order in which they start."""
        spec = workload["spec"]["template"]["spec"]
        volumes = {claim["metadata"]["name"]: self.volume(0o777)
                   for claim in workload["spec"].get("volumeClaimTemplates", [])}
        for volume in spec.get("volumes", []):
            files = None
            if "configMap" in volume:
                files = self.objects["ConfigMap", volume["configMap"]["name"]]["data"]
            elif "secret" in volume:
                files = self.secrets[volume["secret"]["secretName"]]
            volumes[volume["name"]] = self.volume(0o777, files=files)
        return [(item, self.container(item, spec, network, volumes))
                for item in spec.get("initContainers", []) + spec["containers"]]

    def container(self, item: Document, pod: Document, network: str, volumes: dict[str, Path]) -> Container:
        security = pod["securityContext"] | item["securityContext"]
        self.assertEqual((security["capabilities"]["drop"], security["allowPrivilegeEscalation"]), (["ALL"], False))
        env = {}
        for variable in item.get("env", []):
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            env[variable["name"]] = self.secrets[secret["name"]][secret["key"]] if secret else variable["value"]
        mounts = [(volumes[mount["name"]], mount["mountPath"], mount.get("readOnly", False))
                  for mount in item.get("volumeMounts", [])]
        return Container(network, item.get("command", [item["image"]]) + item.get("args", []), security["runAsUser"],
                         security["capabilities"].get("add", []), mounts, env)

    def pass_probes(self, item: Document, container: Container) -> None:
        for probe in (item[kind] for kind in ("startupProbe", "readinessProbe", "livenessProbe") if kind in item):
            if "exec" in probe:
                self.until_succeeds(container, probe["exec"]["command"])
            elif "httpGet" in probe:
                self.until_succeeds(container, "curl -f http://localhost:{port}{path}".format(**probe["httpGet"]))
            else:
                self.until_succeeds(container, ["bash", "-c", f": </dev/tcp/127.0.0.1/{probe['tcpSocket']['port']}"])
