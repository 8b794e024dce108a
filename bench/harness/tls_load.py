"""The clients and the origin of inspected requests. It obeys bench_load's `run` and `report`, and `echo BYTES`.

usage: tls_load.py CLIENTS PROXY_PORT HOST:ORIGIN_PORT CREDENTIALS_FILE CA_FILE

The clients trust CA_FILE alone, so a proxy that only tunnels fails. The origin shows origin.pem.
"""
import json
import socket
import ssl
import sys
import threading
import time
from io import BufferedIOBase
from pathlib import Path

BLOCK = b"some words to sift, " * 13_000
REPLY_SIZE = 1024


def read_head(stream: BufferedIOBase) -> tuple[bytes, int]:
    """The first line and the length of the body."""
    first, length = stream.readline(), 0
    while line := stream.readline().strip():
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    return first, length


def send_message(peer: socket.socket, head: str, size: int) -> None:
    peer.sendall(f"{head}\r\n\r\n".encode() + BLOCK[:size])
    for sent in range(len(BLOCK), size, len(BLOCK)):
        peer.sendall(BLOCK[:size - sent])


def check_body(stream: BufferedIOBase, size: int) -> None:
    for received in range(0, size, len(BLOCK)):
        expected = BLOCK[:size - received]
        if stream.read(len(expected)) != expected:
            raise ValueError("a body was changed")


class Origin:
    """Answers a GET with 1 KiB, and a POST with as much as it brought."""

    def __init__(self, port: int) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain("origin.pem", "origin.key")
        self.listener = socket.create_server(("127.0.0.1", port))
        self.requests: list[bytes] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            threading.Thread(target=self.serve, args=(self.listener.accept()[0],), daemon=True).start()

    def serve(self, accepted: socket.socket) -> None:
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.context.wrap_socket(accepted, server_side=True) as peer, peer.makefile("rb") as stream:
            while (head := read_head(stream))[0]:
                check_body(stream, head[1])
                self.requests.append(head[0])
                size = head[1] or REPLY_SIZE
                send_message(peer, f"HTTP/1.1 200 OK\r\nCache-Control: no-store\r\nContent-Length: {size}", size)


class Client:
    def __init__(self, proxy_port: int, authority: str, credentials: str, context: ssl.SSLContext) -> None:
        self.authority = authority
        tunnel = socket.create_connection(("127.0.0.1", proxy_port), 30)
        tunnel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\nProxy-Authorization: Basic {credentials}"
        send_message(tunnel, head, 0)
        self.stream = tunnel.makefile("rb")
        self.expect(0)
        self.socket = context.wrap_socket(tunnel, server_hostname=authority.partition(":")[0])
        self.stream = self.socket.makefile("rb")

    def ask(self, size: int = 0) -> None:
        fields = f"HTTP/1.1\r\nHost: {self.authority}\r\nUser-Agent: bench/1\r\nAccept: */*"
        head = f"POST /echo {fields}\r\nContent-Length: {size}" if size else f"GET /1k {fields}"
        send_message(self.socket, head, size)

    def expect(self, size: int) -> None:
        line, length = read_head(self.stream)
        if line[9:12] != b"200" or length != size:
            raise ValueError(f"expected 200 with {size} bytes, got {line!r} with {length}")
        check_body(self.stream, size)


def main(count: str, proxy_port: str, authority: str, credentials: str, ca: str) -> None:
    origin = Origin(int(authority.partition(":")[2]))
    context = ssl.create_default_context(cafile=ca)
    clients = [Client(int(proxy_port), authority, Path(credentials).read_text(), context) for _ in range(int(count))]
    units = 0
    print("{}", flush=True)
    for command, *values in map(str.split, sys.stdin):
        answer = {}
        if command == "run":
            end = time.monotonic() + float(values[0])
            while time.monotonic() < end:
                for client in clients:
                    client.ask()
                for client in clients:
                    client.expect(REPLY_SIZE)
                units += len(clients)
        elif command == "echo":
            clients[0].ask(int(values[0]))
            clients[0].expect(int(values[0]))
            units += 1
        elif command == "report" and len(origin.requests) == units:
            answer, units, origin.requests = {"units": units}, 0, []
        else:
            raise ValueError(f"cannot {command}: the origin saw {len(origin.requests)} of {units} requests")
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
