"""The Compose file and the Kubernetes manifests, with the commands and configurations that they hold."""
import json
import subprocess
import unittest
from pathlib import Path

from containers import OUTSIDE, WWW, Cluster, Container, Document, Engine, ip, parse, read
from network import DOMAIN

API = f"api.{DOMAIN}"
TOKEN = "0123456789abcdef" * 2
CURL = "curl -sS --connect-timeout 1"


def assert_confined(lab: Engine, agent: Container) -> None:
    """The agent's own command works, and neither another host nor a way round the proxy does."""
    lab.assertEqual(lab.succeed(agent), "hello")
    lab.assertIn("host_not_allowed", lab.succeed(agent, f". /run/hallpass/agent.env; {CURL} http://{API}/"))
    lab.assertNotEqual(lab.execute(agent, f"{CURL} http://{OUTSIDE}/").returncode, 0)
    lab.assertNotEqual(lab.execute(agent, f"RES_OPTIONS='timeout:1 attempts:1' getent hosts {API}").returncode, 0)
    lab.assertNotEqual(lab.execute(agent, "touch /run/hallpass/planted").returncode, 0)
    lab.assertEqual(lab.site.requests, [f"{WWW}/"])
    lab.assertNotIn(API, lab.dns.names)


class Compose(Engine):
    def service(self, name: str, file: Document, volumes: dict[str, Path]) -> Container:
        service = file["services"][name]
        for network in service["networks"]:
            prefix = f"172.{20 + list(file['networks']).index(network)}.0"
            internal = file["networks"][network].get("internal")
            self.join(name, network, f"{prefix}.{self.links + 2}", "" if internal else f"{prefix}.1")
        mounts = [(volumes[source], target.removesuffix("/hallpass.yaml"), mode == ["ro"])
                  for source, target, *mode in (line.split(":") for line in service["volumes"])]
        command = [word.replace("$$", "$") for word in service.get("entrypoint", ["hallpass"]) + service["command"]]
        return Container(name, command, int(service.get("user", "65532").partition(":")[0]), mounts=mounts)

    def test_the_agent_gets_out_through_hallpass_alone(self) -> None:
        [file] = parse(read("compose/compose.yaml"))
        for number, (name, network) in enumerate(file["networks"].items()):
            self.bridge(name, "" if network.get("internal") else f"172.{20 + number}.0.1")
        volumes = {name: self.volume(0o755, 65532) for name in file["volumes"]}
        volumes["./hallpass.yaml"] = self.volume(0o755, files={"hallpass.yaml": read("compose/hallpass.yaml")})
        hallpass, agent = (self.service(name, file, volumes) for name in ("hallpass", "agent"))
        self.launch(hallpass)
        self.until_succeeds(hallpass, file["services"]["hallpass"]["healthcheck"]["test"][1:])
        assert_confined(self, agent)


class Sidecar(Cluster):
    def test_the_agent_gets_out_through_hallpass_alone_also_after_its_restart(self) -> None:
        self.apply("sidecar.yaml")
        self.address("agent")
        (_, rules), (item, hallpass), (_, agent) = self.pod(self.objects["Job", "agent"], "agent")
        self.assertEqual(self.succeed(agent, f"{CURL} http://{WWW}/"), "hello")
        self.site.requests.clear()
        self.succeed(rules)
        server = self.launch(hallpass)
        self.pass_probes(item, hallpass)
        assert_confined(self, agent)

        server.kill()
        server.wait()
        self.assertNotEqual(self.execute(agent).returncode, 0)
        self.launch(hallpass)
        self.pass_probes(item, hallpass)
        self.assertEqual(self.succeed(agent), "hello")


class Shared(Cluster):
    def setUp(self) -> None:
        super().setUp()
        self.secrets = {"postgres": {"password": "only-for-this-test"},
                        "admin": {"tls.crt": (self.folder / "site.pem").read_text(), "orchestrator.token": TOKEN,
                                  "tls.key": (self.folder / "site.key").read_text()}}
        self.source = self.address("sandbox")
        self.sandbox = Container("sandbox", [], 1000)

    def run_pod(self, workload: Document, network: str) -> subprocess.Popen[bytes]:
        [(item, container)] = self.pod(workload, network)
        service = self.objects["Service", "proxy"]["spec"]
        if service["selector"].items() <= workload["spec"]["template"]["metadata"]["labels"].items():
            ip(f"-n {network} address add {service['clusterIP']} dev pods")
        process = self.launch(container)
        self.pass_probes(item, container)
        return process

    def admin(self, node: str, route: str, flags: str) -> Document:
        port = self.objects["Service", "admin"]["spec"]["ports"][0]["port"]
        outcome = self.shell(f"curl -sS --fail-with-body --resolve {API}:{port}:{node} https://{API}:{port}{route} "
                             f"-H 'Authorization: Bearer {TOKEN}' {flags}")
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
        return dict(json.loads(outcome.stdout))

    def issue(self, node: str) -> None:
        spec = json.dumps({"task": "job", "allow": [WWW], "sources": [self.source]})
        self.sandbox.env = self.admin(node, "/v1/grants", f"-d '{spec}'")["env"]

    def fetch(self, url: str) -> str:
        return self.execute(self.sandbox, f"{CURL} {url}").stdout

    def start_postgres(self) -> None:
        """Does what the image's entry point does with its variables."""
        self.address("postgres", "postgres")
        [(item, container)] = self.pod(self.objects["StatefulSet", "postgres"], "postgres")
        # initdb wants a name for its user.
        (self.etc / "passwd").write_text(f"root:x:0:0::/:\npostgres:x:{container.user}:{container.user}::/:\n")
        container.command = ["sh", "-ec", f"""
            PATH={max(Path("/usr/lib/postgresql").glob("*/bin"))}:$PATH
            echo "$POSTGRES_PASSWORD" >"$PGDATA.password"
            initdb --no-sync -U "$POSTGRES_USER" --pwfile "$PGDATA.password" -A scram-sha-256
            echo "create database $POSTGRES_DB" | postgres --single postgres
            echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
            exec postgres -h '*' -k '' -c shared_memory_type=mmap -c dynamic_shared_memory_type=mmap"""]
        self.launch(container)
        self.pass_probes(item, container)

    def test_the_gateway_serves_a_grant_from_the_orchestrator(self) -> None:
        self.apply("shared.yaml", "gateway.yaml")
        node = self.address("hallpass-0")
        self.run_pod(self.objects["StatefulSet", "hallpass"], "hallpass-0")
        self.issue(node)
        self.assertEqual(self.fetch(f"https://{WWW}/"), "hello")
        self.assertIn("host_not_allowed", self.fetch(f"http://{API}/"))
        self.admin(node, "/v1/tasks/job", "-X DELETE")
        self.assertIn("grant_revoked", self.fetch(f"http://{WWW}/"))

    def test_the_fleet_serves_and_revokes_a_grant_whose_node_is_gone(self) -> None:
        self.apply("shared.yaml", "fleet.yaml")
        workload = self.objects["StatefulSet", "hallpass"]
        names = [f"hallpass-{number}" for number in range(workload["spec"]["replicas"])]
        nodes = [self.address(name, f"{name}.{workload['spec']['serviceName']}") for name in names]
        self.address("haproxy")
        self.start_postgres()
        servers = [self.run_pod(workload, name) for name in names]
        self.run_pod(self.objects["Deployment", "haproxy"], "haproxy")
        self.issue(nodes[0])
        self.assertEqual(self.fetch(f"https://{WWW}/ " * 6), "hello" * 6)
        servers[0].kill()
        servers[0].wait()
        self.assertEqual(self.fetch(f"https://{WWW}/ " * 2), "hello" * 2)
        self.admin(nodes[1], "/v1/tasks/job", "-X DELETE")
        self.until("every node to refuse", lambda: all("grant_revoked" in self.fetch(f"http://{WWW}/") for _ in nodes))


class Policies(unittest.TestCase):
    """Reads the policies as Kubernetes defines them, for the selectors that these manifests use."""

    def connections(self, file: str) -> set[tuple[str, str, int]]:
        objects = parse(read("kubernetes/shared.yaml")) + parse(read(f"kubernetes/{file}"))
        pods = {item["metadata"]["name"]: ("hallpass", item["spec"]["template"]["metadata"]["labels"])
                for item in objects if "template" in item.get("spec", {})}
        # A sandbox may carry any labels.
        pods |= {"sandbox": ("sandboxes", {"entry": "proxy", "app": "haproxy"}), "neighbour": ("sandboxes", {}),
                 **{name: (name, {}) for name in ("orchestrator", "monitoring", "kube-system")}}

        def selects(peer: Document, namespace: str, pod: str) -> bool:
            if "namespaceSelector" in peer:
                namespace = peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"]
            labels = peer.get("podSelector", {}).get("matchLabels", {})
            return bool(pods[pod][0] == namespace and labels.items() <= pods[pod][1].items())

        def admits(pod: str, direction: str, side: str, other: str, port: int) -> bool:
            policies = [item["spec"] for item in objects if direction in item.get("spec", {}).get("policyTypes", [])
                        and selects(item["spec"], item["metadata"]["namespace"], pod)]
            return not policies or any(
                {"port": port} in rule["ports"] and any(selects(peer, pods[pod][0], other) for peer in rule[side])
                for policy in policies for rule in policy.get(direction.lower(), []))

        return {(source, target, port) for source in pods for target in pods for port in (53, 3128, 5432, 9464, 9465)
                if source != target and (pods[source][0] == "sandboxes" or pods[target][0] in ("hallpass", "sandboxes"))
                and admits(source, "Egress", "to", target, port) and admits(target, "Ingress", "from", source, port)}

    def test_sandboxes_reach_the_gateway_alone(self) -> None:
        self.assertEqual(self.connections("gateway.yaml"), {
            ("sandbox", "hallpass", 3128), ("neighbour", "hallpass", 3128),
            ("orchestrator", "hallpass", 9465), ("monitoring", "hallpass", 9464)})

    def test_sandboxes_reach_the_fleet_through_haproxy_alone(self) -> None:
        self.assertEqual(self.connections("fleet.yaml"), {
            ("sandbox", "haproxy", 3128), ("neighbour", "haproxy", 3128),
            ("haproxy", "hallpass", 3128), ("haproxy", "hallpass", 9464), ("hallpass", "postgres", 5432),
            ("orchestrator", "hallpass", 9465), ("monitoring", "hallpass", 9464)})
