"""Listeners behind HAProxy: TLS to the proxy, the advertised address, and the client's own address in a header."""
import socket

from lab import Lab
from network import DOMAIN

FRONT = 4000
BACK = 4001
TASK_ADDRESS = "127.0.0.7"


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class BehindHaproxy(Lab):
    settings = {"listen": {"address": f"127.0.0.1:{BACK}", "advertise": f"proxy.{DOMAIN}:{FRONT}",
                           "tls": {"cert_file": "site.pem", "key_file": "site.key"},
                           "proxy_protocol_from": ["127.0.0.9"]}}

    def balance(self, header: str) -> None:
        config = self.folder / "haproxy.cfg"
        config.write_text(f"global\n maxconn 100\nlisten proxies\n mode tcp\n bind 127.0.0.1:{FRONT}\n"
                          " timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
                          f" server one 127.0.0.1:{BACK} source 127.0.0.9 {header}\n")
        self.serve()
        self.start(["/usr/sbin/haproxy", "-db", "-f", config])
        self.until("HAProxy to listen", lambda: listening(FRONT))

    def status(self, client: str, *flags: str, port: int = FRONT) -> str:
        """What the proxy answers a task that may come only from TASK_ADDRESS. 000 if it does not answer."""
        grant = f"hallpass grant create --task job --allow www.{DOMAIN} --source {TASK_ADDRESS} --env"
        return self.shell(f'eval "$({grant})"; curl -s -o /dev/null -w "%{{http_connect}}" {" ".join(flags)}'
                          f' -x "$(echo "$HTTPS_PROXY" | sed s/:{FRONT}/:{port}/)" --interface {client}'
                          f" --resolve proxy.{DOMAIN}:{port}:127.0.0.1 --proxy-cacert {self.roots}"
                          f" https://www.{DOMAIN}/").stdout

    def check_sources(self, header: str) -> None:
        self.balance(header)
        self.assertEqual(self.status(TASK_ADDRESS), "200")
        self.assertEqual(self.status("127.0.0.8"), "403")
        decisions = [record for record in self.records() if record.get("grant") and "via" in record]
        clients = [record["client"].split(":")[0] for record in decisions]
        self.assertEqual(clients, [TASK_ADDRESS, "127.0.0.8"])

    def test_version_1_names_the_client(self) -> None:
        self.check_sources("send-proxy")

    def test_version_2_names_the_client(self) -> None:
        self.check_sources("send-proxy-v2")

    def test_the_balancer_must_send_a_header(self) -> None:
        self.balance("")
        self.assertEqual(self.status(TASK_ADDRESS), "000")
        self.assert_recorded(reason="bad_request")

    def test_others_are_served_directly_and_their_header_is_not_believed(self) -> None:
        self.serve()
        self.assertEqual(self.status(TASK_ADDRESS, port=BACK), "200")
        with socket.create_connection(("127.0.0.1", BACK), timeout=20) as direct:
            direct.sendall(f"PROXY TCP4 {TASK_ADDRESS} 127.0.0.1 1 2\r\n".encode())
            self.assertFalse(direct.recv(100).startswith(b"HTTP"))
