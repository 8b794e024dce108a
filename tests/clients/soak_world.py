"""What the soak's proxy talks to. Each name has a loopback address of its own, which tells whose dial arrived."""
import collections
import ipaddress
import socket
import socketserver
import ssl
import struct
from typing import Any

from network import DOMAIN, in_background

OPEN = ipaddress.ip_network("127.64.0.0/10")
CANARY = "127.0.0.9"
ECHO_PORT, HTTP_PORT, TLS_PORT = 7000, 8080, 8443
PAGE = b"x" * 70_000


def address_of(number: int) -> str:
    return str(OPEN[1 + number])


class FickleDns(socketserver.UDPServer):
    """A name is KIND-NUMBER in DOMAIN, and the kind says how it is answered."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.endpoint = f"127.0.0.1:{self.socket.getsockname()[1]}"
        self.kinds_asked: set[str] = set()
        self.silent = False
        in_background(self)

    def finish_request(self, request: Any, client_address: Any) -> None:
        query: bytes = request[0]
        kind, number = query[13:13 + query[12]].decode().lower().split("-")
        self.kinds_asked.add(kind)
        if self.silent or kind == "mute":
            return
        end = query.index(0, 12) + 5
        own = address_of(int(number))
        addresses = {"lie": [CANARY], "mixed": [CANARY, own]}.get(kind, [own]) if query[end - 3] == 1 else []
        reply = query[:2] + struct.pack(">5H", 0x8180, 1, len(addresses), 0, 0) + query[12:end]
        for address in addresses:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(address)
        self.socket.sendto(reply[:-3] if kind == "torn" else reply, client_address)


class Origin(socketserver.ThreadingTCPServer):
    """Listens on every address, the canary's too, and counts the connections to each."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, port: int, tls: ssl.SSLContext) -> None:
        super().__init__(("0.0.0.0", port), socketserver.BaseRequestHandler)
        self.port, self.tls = port, tls
        self.seen: collections.Counter[str] = collections.Counter()
        in_background(self)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self.seen[request.getsockname()[0]] += 1
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with self.tls.wrap_socket(request, server_side=True) if self.port == TLS_PORT else request as peer:
                self.converse(peer)
        except OSError:
            pass

    def converse(self, peer: socket.socket) -> None:
        # An origin ends idle connections, so that the proxy's pool is empty when its descriptors are counted.
        peer.settimeout(None if self.port == ECHO_PORT else 0.5)
        while data := peer.recv(1 << 16):
            reply = data if self.port == ECHO_PORT else b"HTTP/1.1 200 OK\r\nContent-Length: 70000\r\n\r\n" + PAGE
            if b"reset" in data:
                peer.sendall(reply[:len(reply) // 2])
                return peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            peer.sendall(reply)


def host(kind: str, number: int) -> str:
    return f"{kind}-{number}.{DOMAIN}"
