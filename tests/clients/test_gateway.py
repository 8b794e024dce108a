"""Sandboxes without any proxy setting, behind a gateway: what they reach, and what the log says of it."""
import json
import os
import select
import signal
import socket
import struct
from typing import Any

from bad_disk import WRITES, injected
from network import DOMAIN, ORIGIN
from subnet import (AAAA, API, GATEWAY, NOERROR, NXDOMAIN, OUTSIDE, SERVFAIL, SUBNET, TXT, WWW, Machine, Subnet,
                    answer_in, examples, query, read_all, run)

GREETING = b"220 ready\r\n"


def get(host: str) -> bytes:
    return f"GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode()


class OneSandbox(Subnet):
    def setUp(self) -> None:
        super().setUp()
        self.box = self.sandbox(5)
        self.load_rules()
        self.serve()

    def assert_replays(self) -> None:
        replay = json.loads(self.cli("audit replay --json"))
        self.assertEqual(replay["differing"], 0)
        self.assertGreater(replay["replayed"], 0)


class Connections(OneSandbox):
    def test_two_sandboxes_have_each_their_own_grant(self) -> None:
        other, stranger = self.sandbox(6), self.sandbox(7)
        self.grant("web", self.box.address, WWW)
        self.grant("api", other.address, API)
        for scheme in ("http", "https"):
            self.assertEqual(self.box.curl(f"{scheme}://{WWW}/"), WWW)
            self.assertEqual(other.curl(f"{scheme}://{API}/"), API)
            for machine, host in ((self.box, API), (other, WWW), (stranger, WWW)):
                self.assertEqual(machine.curl(f"{scheme}://{host}/"), "curl: 6")
        self.assert_recorded(via="gateway", task="web", host=WWW, port=443, verdict="allow")
        self.assert_recorded(via="gateway", task="api", host=API, port=80, verdict="allow")
        self.assert_recorded(via="dns", task=None, host=WWW, reason="source_not_allowed")

        neighbours = self.box.resolve(WWW)
        self.assertIn(b" 403 hallpass: host_not_allowed", other.talk(neighbours, 80, get(WWW)))
        self.assertIn(b" 403 hallpass: source_not_allowed", stranger.talk(neighbours, 80, get(WWW)))
        self.assertEqual(len(self.site.requests), 4)
        self.assert_replays()

    def test_a_server_speaks_first_on_an_allowed_port_alone(self) -> None:
        self.greeter(25)
        unlisted = self.greeter(26)
        self.grant("mail", self.box.address, f"{WWW}:25")
        self.assertEqual(self.box.talk(self.box.resolve(WWW), 25), GREETING)
        self.assertEqual(self.box.talk(self.box.resolve(WWW), 26), b"")
        self.assert_recorded(via="gateway", host=WWW, port=26, reason="port_not_allowed")
        self.assertEqual(unlisted, [])

    def test_many_clients_at_once_get_their_own_bytes(self) -> None:
        self.grant("web", self.box.address, f"*.{DOMAIN}")
        bodies = {f"host{number}.{DOMAIN}": os.urandom(1_000_000) for number in range(20)}
        for host, body in bodies.items():
            self.site.publish(f"{host}/", body)
        self.assertEqual(self.box.curl("-Z --parallel-max 4 " + " ".join(f"-o {h} https://{h}/" for h in bodies)), "")
        self.assertTrue(all((self.work / host).read_bytes() == body for host, body in bodies.items()))

    def test_a_tunnel_may_not_name_another_host(self) -> None:
        self.grant("web", self.box.address, WWW)
        address = self.box.resolve(WWW)
        self.assertEqual(self.box.curl(f"--resolve {API}:443:{address} https://{API}/"), "curl: 35")
        self.assertIn(b" 403 hallpass: host_mismatch", self.box.talk(address, 80, get(API)))
        self.assertEqual(self.box.talk(address, 443, b"SSH-2.0-client\r\n"), b"")
        for reason in ("sni_mismatch", "protocol_mismatch"):
            self.assert_recorded(via="gateway", host=WWW, reason=reason)
        self.assertEqual(self.site.requests, [])
        self.assert_replays()

    def test_a_real_address_is_replaced_by_the_answer_for_its_sni_or_host(self) -> None:
        self.grant("web", self.box.address, WWW, flags="--deny 10.77.0.9")
        for scheme, port in (("https", 443), ("http", 80)):
            self.assertEqual(self.box.curl(f"--resolve {WWW}:{port}:{OUTSIDE} {scheme}://{WWW}/"), WWW)
            self.assert_recorded(via="gateway", host=WWW, port=port, addresses=[ORIGIN], verdict="allow")
            self.assertNotEqual(self.box.curl(f"--resolve {API}:{port}:{OUTSIDE} {scheme}://{API}/"), API)
            self.assert_recorded(via="gateway", host=API, port=port, reason="host_not_allowed")
        self.assert_kept_from(API)
        self.assertIn(b"denied_by_rule", self.box.talk("10.77.0.9", 80, get(WWW)))
        self.assertEqual(self.box.talk(OUTSIDE, 25), b"")
        self.assert_recorded(via="gateway", host=OUTSIDE, port=25, reason="host_not_allowed")
        self.assert_replays()

    def test_a_direct_connection_to_the_gateways_port_is_refused(self) -> None:
        self.grant("web", self.box.address, f"{WWW}:3130")
        self.assertEqual(self.box.talk(GATEWAY, 3130, get(WWW)), b"")
        self.assert_recorded(via="gateway", task="web", reason="bad_request")

    def test_the_task_api_answers_by_name(self) -> None:
        self.grant("web", self.box.address, WWW)
        self.assertEqual(self.box.ask(API), (NXDOMAIN, None))
        self.assertEqual(json.loads(self.box.curl("http://hallpass.internal/v1/grant"))["task"], "web")
        self.assertIn(f"{API} host_not_allowed", self.box.curl("http://hallpass.internal/"))


class InternalNetworks(OneSandbox):
    settings = {"gateway": SUBNET, "listen": "0.0.0.0:3128",
                "policy": {"internal": [{"networks": [ORIGIN, "10.0.0.0/8", "198.18.0.0/15"]}]}}

    def test_an_address_rule_opens_a_real_address(self) -> None:
        listener = self.outside().open()
        listener.bind((OUTSIDE, 25))
        listener.listen()
        self.grant("mail", self.box.address, f"{OUTSIDE}:25")
        client = self.box.connect(OUTSIDE, 25)
        with listener.accept()[0] as server:
            server.sendall(GREETING)
        self.assertEqual(read_all(client), GREETING)
        self.assert_recorded(via="gateway", host=OUTSIDE, port=25, verdict="allow")

    def test_plain_http_to_an_allowed_address_goes_by_its_host_unless_the_rule_is_raw(self) -> None:
        listener = self.outside().open()
        listener.bind((OUTSIDE, 80))
        listener.listen()

        def assert_reaches_the_address(host: str) -> None:
            self.box.connect(OUTSIDE, 80).sendall(get(host))
            server = self.enterContext(listener.accept()[0])
            self.assertIn(f"Host: {host}".encode(), server.recv(1000))

        grant = self.grant("all", self.box.address, "*", flags=f"--deny {API}")
        self.assertEqual(self.box.curl(f"--resolve {WWW}:80:{OUTSIDE} http://{WWW}/"), WWW)
        self.assertIn(b"denied_by_rule", self.box.talk(OUTSIDE, 80, get(API)))
        assert_reaches_the_address(OUTSIDE)
        self.cli(f"grant add {grant} --allow tcp://{OUTSIDE}:80")
        assert_reaches_the_address(WWW)
        self.assert_replays()

    def test_no_rule_opens_the_gateways_ports_or_a_synthetic_address(self) -> None:
        self.grant("all", self.box.address, f"{GATEWAY}:3130,5300", "198.18.0.0/15:80")
        for port in (3130, 5300):
            own = f"{GATEWAY}:{port}"
            self.assertIn("address_blocked", self.shell(f"hallpass check --allow {own} {own}").stdout)
            request = f"CONNECT {own} HTTP/1.0\r\n\r\n".encode()
            self.assertIn(b"address_blocked", self.box.talk(GATEWAY, 3128, request))
        self.assertIn(b"address_blocked", self.box.talk("198.18.0.0", 80, get("198.18.0.0")))
        self.assert_replays()

    def test_a_delegated_token_works_at_the_address_that_comes_with_it(self) -> None:
        self.grant("web", self.box.address, WWW, API, flags="--delegation-depth 1")
        body = json.dumps({"task": "child", "allow": [API]})
        url = json.loads(self.box.curl(f"--json '{body}' http://hallpass.internal/v1/delegations"))["proxy_url"]
        self.assertEqual(self.box.curl(f"-x {url} https://{API}/"), API)
        self.assertEqual(self.box.curl(f"-x {url} https://{WWW}/"), "curl: 56")
        self.assert_recorded(via="connect", task="child", host=WWW, reason="host_not_allowed")


class Inspected(OneSandbox):
    settings = {"gateway": SUBNET, "inspect": {"enabled": True, "upstream_ca_file": "root.pem"}}

    def test_a_path_rule_holds_inside_tls(self) -> None:
        self.site.publish(f"{WWW}/open", b"open")
        self.grant("web", self.box.address, f"GET {WWW}/open")
        trust = f"--cacert {self.folder}/ca.pem"
        (self.folder / "ca.pem").write_text(self.cli("ca"))
        self.assertEqual(self.box.curl(f"{trust} https://{WWW}/open"), "open")
        self.assertIn("path_not_allowed", self.box.curl(f"{trust} https://{WWW}/"))
        self.assert_replays()


class Names(OneSandbox):
    settings = {"gateway": SUBNET,
                "alerts": {"rules": [{"when": "host", "hosts": [f"trap.{DOMAIN}"], "action": "revoke"}]}}

    def test_no_query_is_forwarded(self) -> None:
        self.grant("web", self.box.address, f"*.{DOMAIN}", flags=f"--deny {API}")
        self.assertRegex(self.box.resolve(f"data.{DOMAIN}"), r"^198\.1[89]\.")
        self.assertEqual(self.box.resolve(f"DATA.{DOMAIN}"), self.box.ask(f"data.{DOMAIN}", server=GATEWAY)[1])
        for kind in (AAAA, TXT):
            self.assertEqual(self.box.ask(f"data.{DOMAIN}", kind), (NOERROR, None))
            self.assertEqual(self.box.ask("data.other.test", kind), (NXDOMAIN, None))
        self.assertEqual(self.box.ask(API), (NXDOMAIN, None))
        self.assertEqual(self.box.ask("no host.test"), (NXDOMAIN, None))
        self.assert_recorded(via="dns", task="web", host="data.other.test", port=None, reason="host_not_allowed")
        self.assert_recorded(via="dns", host=API, reason="denied_by_rule")
        self.assertEqual(self.box.curl(f"http://{WWW}/"), WWW)
        self.assertEqual(set(self.dns.names), {WWW})

    def test_queries_over_tcp_may_be_pipelined_and_split(self) -> None:
        self.grant("web", self.box.address, WWW)
        stream = b"".join(struct.pack(">H", len(message)) + message for message in (query(WWW), query(API), query(WWW)))
        connection = self.box.connect(OUTSIDE, 53)
        replies = self.enterContext(connection.makefile("rb"))

        def answer() -> tuple[int, str | None]:
            return answer_in(replies.read(int.from_bytes(replies.read(2))))

        connection.sendall(stream[:-5])
        self.assertEqual([answer(), answer()], [self.box.ask(WWW), (NXDOMAIN, None)])
        connection.sendall(stream[-5:])
        self.assertEqual(answer(), (NOERROR, self.box.resolve(WWW)))
        self.assertEqual(self.dns.names, [])
        self.assertEqual(self.box.shell(f"RES_OPTIONS=use-vc curl -s http://{WWW}/").stdout, WWW)

    def test_a_query_for_a_tripwire_trips_it(self) -> None:
        self.grant("web", self.box.address, WWW)
        self.assertEqual(self.box.ask(f"trap.{DOMAIN}"), (NXDOMAIN, None))
        self.assert_recorded(type="grant", event="revoked", task="web")

    def test_an_address_that_cannot_be_stored_is_not_given_out(self) -> None:
        self.grant("web", self.box.address, WWW)
        obstacle = self.make(f"state/gateway/{self.box.address}.new")
        self.assertEqual(self.box.ask(WWW), (SERVFAIL, None))
        obstacle.rmdir()
        self.assertEqual(self.box.curl(f"http://{WWW}/"), WWW)

    def test_only_a_new_name_waits_for_a_disk_that_hangs(self) -> None:
        self.grant("web", self.box.address, WWW, API)
        self.box.resolve(WWW)
        table = self.folder / "state/gateway" / self.box.address
        with self.box.connect(OUTSIDE, 53, socket.SOCK_DGRAM) as waiting:
            with injected(self.server.pid, WRITES, "delay_enter=600s", [table]):
                waiting.send(query(API))
                self.assertEqual(self.box.curl(f"http://{WWW}/"), WWW)
                self.assertEqual(select.select([waiting], [], [], 0)[0], [])
            self.assertEqual(answer_in(waiting.recv(512)), self.box.ask(API))


class Lifetime(OneSandbox):
    def test_nothing_passes_to_the_next_task_at_an_address(self) -> None:
        self.greeter(25, hang_up=False)
        first = self.grant("first", self.box.address, f"{WWW}:25")
        cached = self.box.resolve(WWW)
        tunnel, waiting = self.box.connect(cached, 25), self.box.connect(OUTSIDE, 53)
        self.assertEqual(tunnel.recv(100), GREETING)

        def ask_over_tcp() -> int:
            waiting.sendall(struct.pack(">H", len(query(WWW))) + query(WWW))
            return answer_in(waiting.recv(512)[2:])[0]

        self.assertEqual(ask_over_tcp(), NOERROR)
        refused = self.shell(f"hallpass grant create --task second --sandbox-address {self.box.address}")
        self.assertEqual(refused.returncode, 1)
        self.assertIn(first, refused.stderr)
        body = json.dumps({"task": "second", "sandbox_address": self.box.address})
        reply = self.shell(f"curl -si --unix-socket ../state/admin.sock --json '{body}' http://localhost/v1/grants")
        self.assertRegex(reply.stdout, r"(?s)^HTTP/1.1 409 .*address_in_use")

        self.cli(f"grant revoke {first}")
        self.assertRaises(ConnectionResetError, tunnel.recv, 100)
        self.grant("second", self.box.address, f"{WWW}:25", f"{API}:25")
        self.assertEqual(ask_over_tcp(), NXDOMAIN)
        self.assertNotIn(cached, [self.box.resolve(API), self.box.resolve(WWW)])
        self.assertEqual(self.box.talk(cached, 25), b"")
        self.assertEqual(self.box.connect(self.box.resolve(WWW), 25).recv(100), GREETING)
        self.assert_recorded(via="gateway", task="second", host=WWW, verdict="allow")

    def test_a_cached_address_keeps_its_name_across_a_crash(self) -> None:
        self.greeter(25)
        self.grant("mail", self.box.address, f"*.{DOMAIN}:25")
        cached = self.box.resolve(WWW)
        self.kill_server()
        self.serve()
        self.assertNotEqual(self.box.resolve(API), cached)
        self.assertEqual(self.box.talk(cached, 25), GREETING)
        self.assertEqual([record["host"] for record in self.records() if record.get("via") == "gateway"], [WWW])

    def test_a_suspended_grant_gets_nothing_until_it_is_resumed(self) -> None:
        grant = self.grant("web", self.box.address, WWW)
        cached = self.box.resolve(WWW)
        self.cli(f"grant suspend {grant}")
        self.assertEqual(self.box.ask(WWW), (NXDOMAIN, None))
        self.assertIn(b"grant_suspended", self.box.talk(cached, 80, get(WWW)))
        self.cli(f"grant resume {grant}")
        self.assertIn(b" 200 ", self.box.talk(cached, 80, get(WWW)))

    def test_a_reload_says_that_the_gateway_needs_a_restart_and_a_stop_is_clean(self) -> None:
        self.grant("web", self.box.address, WWW)
        self.settings = self.settings | {"gateway": SUBNET | {"dns": f"{GATEWAY}:5301"}}
        self.configure()
        self.server.send_signal(signal.SIGHUP)
        self.assert_recorded(event="reloaded", detail="a restart is needed for: gateway")
        self.assertEqual(self.box.curl(f"http://{WWW}/"), WWW)
        self.box.connect(OUTSIDE, 53)
        self.server.terminate()
        self.assertEqual(self.server.wait(60), 0)

    def test_run_does_not_take_the_gateways_ports(self) -> None:
        self.assertEqual(self.confined(f"curl -s http://{WWW}/", WWW).stdout, WWW)


class Audit(OneSandbox):
    def setUp(self) -> None:
        super().setUp()
        self.grant("web", self.box.address, WWW)
        self.assertEqual(self.box.curl(f"https://{WWW}/"), WWW)
        self.assertEqual(self.box.ask(API), (NXDOMAIN, None))
        self.server.terminate()
        self.server.wait()

    def data(self, arguments: str) -> Any:
        return json.loads(self.cli(f"audit {arguments} --json"))

    def test_a_query_is_found_summed_up_and_suggested_without_a_port(self) -> None:
        self.assertIn(f" {API} host_not_allowed", self.cli(f"audit search --host {API}"))
        self.assertEqual([(row["host"], row["port"]) for row in self.data("summary")["denials"]], [(API, None)])
        self.assertRegex(self.cli("audit summary"), rf"web +{API} +host_not_allowed")
        self.assertEqual(self.data("suggest --task web"),
                         {"task": "web", "allow": [f"https://{WWW}"], "ask": [], "denied": [API], "left_out": [],
                          "unlisted": 0})

    def test_queries_and_connections_are_proved_and_replayed(self) -> None:
        stories = {}
        for record in (record for record in self.records() if "via" in record):
            (self.work / "receipt").write_text(self.cli(f"audit prove {record['id']}"))
            stories[record["via"]] = self.cli('receipt verify receipt --key "$(hallpass audit key)"')
            self.assertIn("has the same result", stories[record["via"]])
        self.assertIn(f"was allowed to reach {WWW}:443", stories["gateway"])
        self.assertIn(f"was refused a look-up of {API}: host_not_allowed", stories["dns"])
        self.assertEqual(self.data("replay")["replayed"], 2)
        (self.work / "strict.yaml").write_text(f"policy: {{deny: [.{DOMAIN}]}}")
        stricter = self.shell("hallpass audit replay --against strict.yaml --json")
        self.assertEqual(json.loads(stricter.stdout)["differing"], 2)


class Ipv6(OneSandbox):
    settings = {"gateway": SUBNET | {"listen": [f"{GATEWAY}:3130", "[fd00:5::1]:3130"],
                                     "dns": [f"{GATEWAY}:5300", "[fd00:5::1]:5300"],
                                     "subnets": ["10.200.0.0/24", "fd00:5::/64"]}}

    def test_a_configured_subnet_is_served_by_sni_and_host(self) -> None:
        self.grant("web", "fd00:5::2", WWW)
        self.assertEqual(self.box.ask(WWW, server="fd00:77::2")[0], NOERROR)
        self.assertEqual(self.box.ask(API, server="fd00:77::2")[0], NXDOMAIN)
        self.assertEqual(self.box.curl(f"--resolve '{WWW}:443:[fd00:77::2]' https://{WWW}/"), WWW)
        self.assertIn(b"host_not_allowed", self.box.talk("fd00:77::2", 80, get(API)))
        self.assertEqual(self.box.ask(WWW)[0], NXDOMAIN)


class Manual(Subnet):
    def test_the_first_example_runs(self) -> None:
        config = self.folder / "manual.yaml"
        config.write_text(examples("yaml")[0] + f"state_dir: state\ndns: {{servers: [{self.dns.endpoint}]}}\n"
                          f"presets: {{pypi: [{WWW}]}}\npolicy: {{internal: [{{networks: [{ORIGIN}]}}]}}\n")
        self.env["HALLPASS_CONFIG"] = str(config)
        run("echo 0 >/proc/sys/net/ipv4/ip_forward")
        box = Machine(self, "box", "10.200.0.5")
        gateway, sandbox = examples("sh")[:2]
        self.start(["sh", "-ec", gateway.replace("hallpass serve", "exec hallpass serve")])
        self.until("the proxy to start", (self.folder / "state/admin.sock").exists)
        done = self.shell(sandbox)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(box.curl(f"https://{WWW}/"), WWW)
        self.assertEqual(box.curl(f"https://{API}/"), "curl: 6")

    def test_serve_names_the_address_that_the_machine_lacks(self) -> None:
        done = self.shell("hallpass serve")
        self.assertEqual(done.returncode, 1)
        self.assertIn("gateway.listen needs a free port on an address of this machine", done.stderr)
