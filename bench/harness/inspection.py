"""The proxies that decrypt, and what a very large body costs in memory."""
from collections.abc import Iterator
from pathlib import Path

from .figures import Figure, Scale
from .load import Load
from .peers import HOST, Hallpass, Squid, rules_for
from .system import HALLPASS, memory_kib, run


def certify(stem: Path, name: str, extension: str) -> Path:
    """Makes STEM.key and the self-signed STEM.pem, unless they exist."""
    certificate, key = stem.with_suffix(".pem").resolve(), stem.with_suffix(".key")
    if not certificate.exists():
        run("openssl", "req", "-x509", "-days", "2", "-nodes", "-newkey", "rsa:2048", "-subj", f"/CN={name}",
            "-addext", extension, "-keyout", key, "-out", certificate)
        key.chmod(0o644)  # Squid reads it as another user.
    return certificate


def origin_certificate() -> Path:
    return certify(Path("origin"), HOST, f"subjectAltName=DNS:{HOST}")


class InspectingHallpass(Hallpass):
    """It also sets one secret, masks that in replies, and looks for another in requests."""

    def settings(self) -> dict[str, object]:
        hosts = {"own": HOST, "foreign": "other.test"}
        return super().settings() | {
            "inspect": {"enabled": True, "upstream_ca_file": str(origin_certificate())},
            "secrets": {name: {"file": str(self.write(name, f"no-secret-but-as-long-as-one-{name}")), "hosts": [host]}
                        for name, host in hosts.items()}}

    def terms(self, hosts: list[str]) -> dict[str, object]:
        return {"allow": [f"GET,POST {rule}/*" for rule in rules_for(hosts)], "secrets": ["own"]}

    def start(self) -> None:
        super().start()
        self.write("ca.pem", run(HALLPASS, "ca", "--config", self.folder / "hallpass.yaml"))


class BumpingSquid(Squid):
    refusals = (407,)  # It refuses a host only inside TLS.

    def listener(self) -> str:
        ca = certify(self.folder / "ca", "Squid", "keyUsage=keyCertSign")
        minter = f"/usr/lib/squid/security_file_certgen -s {self.folder}/leaves -M 4MB"
        run("runuser", "-u", "proxy", "--", *minter.split(), "-c")
        return f"""{super().listener()} ssl-bump tls-cert={ca} tls-key={ca.with_suffix(".key")}
            sslcrtd_program {minter}
            sslcrtd_children 1 startup=1
            tls_outgoing_options cafile={origin_certificate()}
            acl hello at_step SslBump1
            ssl_bump peek hello
            ssl_bump bump all"""


def large_body(scale: Scale) -> Iterator[Figure]:
    peer = InspectingHallpass()
    peer.start()
    load = Load(peer, "inspect", 1)
    peaks = []
    for size in (1 << 20, scale.body_gib << 30):
        load.warm_up(f"echo {size}")
        peaks.append(memory_kib(peer.process.pid, "status", "VmHWM"))
    yield Figure("growth", f"Peak memory for an inspected body of {scale.body_gib} GiB each way, above that for 1 MiB",
                 peaks[1] - peaks[0], "KiB", at_most=1024)
