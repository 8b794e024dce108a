"""Rules on what git does, with real git and git-lfs against git-http-backend."""
import gzip
import hashlib
import http.client
import json
import random
import re
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from hosting import GIT, git_backend
from lab import PROGRAM, Lab, Outcome
from network import DOMAIN, Exchange, call

REPOSITORY = f"{GIT}/acme/app"
FETCH, PUSH = f"git:fetch {REPOSITORY}", f"git:push=agent/* {REPOSITORY}"
CLONE = f"git clone -q https://{REPOSITORY}.git; cd app; git commit -q --allow-empty -m Second\n"
LFS = "application/vnd.git-lfs+json"
ZERO = "0" * 40


class GitHost(Lab):
    settings = {"inspect": {"enabled": True}}

    def setUp(self) -> None:
        super().setUp()
        self.env |= {"GIT_CONFIG_NOSYSTEM": "1"}
        (self.home / ".gitconfig").write_text(f"[user]\nname = Agent\nemail = agent@{DOMAIN}\n")
        self.hosted = self.make("hosted")
        self.bare = self.host("app")
        self.objects: dict[str, bytes] = {}
        self.site.routes[f"{GIT}/*"] = self.answer

    def host(self, name: str, flags: str = "") -> Path:
        bare = self.hosted / f"acme/{name}.git"
        self.output(f"""git init -q -b main {flags} {self.folder}/{name}; cd {self.folder}/{name}
                        git commit -q --allow-empty -m First; git branch release; git clone -q --bare . {bare}
                        git -C {bare} config receive.advertisePushOptions true
                        git -C {bare} config receive.certNonceSeed seed""")
        return bare

    def answer(self, exchange: Exchange) -> None:
        base, is_lfs, below = exchange.path.partition("/info/lfs/")
        if not is_lfs:
            return git_backend(self.hosted, exchange)
        body, oid = exchange.body(), below.rpartition("/")[2]
        if below == "objects/batch":
            batch, url = json.loads(body), f"https://{GIT}{base}/info/lfs"
            items = [item | {"actions": {batch["operation"]: {"href": f"{url}/objects/{item['oid']}"},
                                         "verify": {"href": f"{url}/verify"}}} for item in batch["objects"]]
            return exchange.reply(json.dumps({"objects": items}).encode(), LFS)
        if exchange.command == "PUT":
            self.objects[oid] = body
        exchange.reply(self.objects.get(oid, b"{}"), LFS)

    def refs(self, bare: Path | None = None) -> dict[str, str]:
        """Each ref at the origin, with its commit's subject."""
        listed = call("git", "-C", bare or self.bare, "for-each-ref", "--format=%(refname) %(subject)").decode()
        return {ref.removeprefix("refs/heads/"): subject for ref, subject in map(str.split, listed.splitlines())}

    def assert_passes(self, outcome: Outcome) -> None:
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)


class Pushes(GitHost):
    def test_only_its_own_branches_in_each_protocol(self) -> None:
        for version in (0, 1, 2):
            outcome = self.granted(f"""rm -rf app; git config --global protocol.version {version}; {CLONE}
                git push origin HEAD:agent/v{version}
                git push --atomic origin HEAD:main HEAD:agent/beside || git push origin :release ||
                git push origin HEAD:refs/tags/agent/x || git ls-remote https://{GIT}/acme/other""", FETCH, PUSH)
            self.assertRegex(outcome.stderr, r"\[remote rejected\] +HEAD -> main \(.*agent/\*")
            self.assertRegex(outcome.stderr, r"\[remote rejected\] +HEAD -> agent/beside \(.*as a whole")
            self.assertRegex(outcome.stderr, r"\[remote rejected\] +release \(.*git:delete=release")
            self.assertRegex(outcome.stderr, r"remote: hallpass: (action|path)_not_allowed")
        pushed = {f"agent/v{version}": "Second" for version in range(3)}
        self.assertEqual(self.refs(), {"main": "First", "release": "First"} | pushed)
        self.assertEqual(self.site.requests.count(f"{REPOSITORY}.git/git-receive-pack"), 3)
        self.assert_recorded(verdict="deny", actions=["git:delete=release"])
        self.output("hallpass audit replay")

    def test_shallow_signed_and_sha256(self) -> None:
        wide = self.host("wide", "--object-format=sha256")
        self.assert_passes(self.granted(f"""
            ssh-keygen -q -t ed25519 -N '' -f key; git clone -q --depth 1 https://{GIT}/acme/wide.git; cd wide
            git commit -q --allow-empty -m Second; git push origin HEAD:agent/shallow
            git -c gpg.format=ssh -c user.signingKey=../key push --signed -o ci.skip origin HEAD:agent/signed
            git push origin :release""", f"git:fetch {GIT}/acme/*", f"git:push=agent/*,option:ci.skip {GIT}/acme/*",
                                        f"git:delete=release {GIT}/acme/wide"))
        self.assertEqual(self.refs(wide), {"main": "First", "agent/shallow": "Second", "agent/signed": "Second"})

    def test_an_option_needs_its_rule(self) -> None:
        outcome = self.granted(CLONE + "git push -o merge_request.target=unrecorded origin HEAD:agent/x", FETCH, PUSH)
        self.assertRegex(outcome.stderr, r"remote rejected.*option:merge_request.target")
        self.assertNotIn("agent/x", self.refs())
        self.assertNotIn("unrecorded", json.dumps(self.records()))

    def test_a_large_push_streams_and_is_refused_in_words(self) -> None:
        server = self.start([PROGRAM, "serve"])
        self.until("the proxy to start", (self.folder / "state/admin.sock").exists)

        def peak_mib() -> float:
            return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) / 1024

        self.assert_passes(self.granted(CLONE + "git push origin HEAD:agent/small", FETCH, PUSH))
        before = peak_mib()
        (self.work / "app/data").write_bytes(random.Random(1).randbytes(40 << 20))
        outcome = self.granted("""cd app; git config core.compression 0; git add data; git commit -qm Large
                                  git push origin HEAD:main || git push origin HEAD:agent/large""", FETCH, PUSH)
        self.assertRegex(outcome.stderr, r"\[remote rejected\] +HEAD -> main \(.*agent/\*")
        self.assertEqual(self.refs()["agent/large"], "Large")
        if b"san_init" not in PROGRAM.read_bytes():  # A sanitizer's allocator keeps what is freed.
            self.assertLess(peak_mib() - before, 16)

    def test_lfs_follows_the_rules_of_its_repository(self) -> None:
        self.assert_passes(self.granted(f"""git lfs install --skip-repo; {CLONE}
            git lfs track data; echo large >data; git add .; git commit -qm Data""", FETCH))
        refused = self.granted("cd app; git lfs push origin main", FETCH)
        self.assertIn("hallpass: action_not_allowed", refused.stdout + refused.stderr)
        self.assertEqual(self.objects, {})
        self.assert_passes(self.granted("cd app; git push origin HEAD:agent/data", FETCH, PUSH))
        self.assertEqual(self.objects, {hashlib.sha256(b"large\n").hexdigest(): b"large\n"})
        self.assert_passes(self.granted(f"git clone -q -b agent/data https://{REPOSITORY}.git again", FETCH))
        self.assertEqual((self.work / "again/data").read_text(), "large\n")


def packet(text: str) -> bytes:
    return b"%04x" % (len(text.encode()) + 4) + text.encode()


class Agreement(GitHost):
    """What hallpass lets through, git-receive-pack takes for the same changes."""

    def body(self, chance: random.Random, commit: str) -> bytes:
        def command() -> str:
            ref = chance.choice(("refs/heads/agent/", "refs/heads/agent/", "refs/heads/agent/", "refs/tags/agent/",
                                 "refs/heads/", "refs/heads/refs/tags/agent/", "refs/heads/agent/../"))
            return f"{chance.choice((f'{ZERO} {commit}', f'{commit} {ZERO}'))} {ref}{chance.randrange(10**6)}"

        options = [chance.choice(("a", "a=b c", "b")) for _ in range(chance.choice((0, 0, 1, 2)))]
        capabilities = "\0" + chance.choice(("report-status", " report-status-v2 side-band-64k", "atomic"))
        capabilities += " push-options" * bool(options)
        commands = [command() for _ in range(chance.randint(1, 2))]
        if chance.randrange(3) == 0:
            lines = ["push-cert" + capabilities, "certificate version 0.1\n", "pusher a\n", "\n",
                     *(line + "\n" for line in commands), "-----BEGIN PGP SIGNATURE-----\n", "\n", "push-cert-end\n"]
        else:
            lines = [commands[0] + capabilities, *(line + chance.choice(("", "\n")) for line in commands[1:])]
        if chance.randrange(3) == 0:
            at, hidden = chance.randrange(len(lines)), f"{ZERO} {commit} refs/heads/hidden"
            lines[at] += chance.choice(("\n" + hidden + "\n", "\n\n" + hidden + "\n", "\0 push-options", " ", "\r"))
        empty = b"PACK\0\0\0\2\0\0\0\0"
        return (b"".join(map(packet, lines)) + b"0000" + b"".join(map(packet, options)) + b"0000" * bool(options)
                + empty + hashlib.sha1(empty).digest())

    def test_seeded_pushes(self) -> None:
        heard, hook = self.folder / "heard", self.bare / "hooks/pre-receive"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\ncat >{heard}; env | sed -n 's/^GIT_PUSH_OPTION_[0-9]=//p' >>{heard}; exit 1\n")
        hook.chmod(0o755)

        def receive(exchange: Exchange) -> None:
            body = gzip.decompress(exchange.body()) if exchange.headers["Content-Encoding"] else exchange.body()
            subprocess.run(["git", "receive-pack", "--stateless-rpc", self.bare], input=body, capture_output=True,
                           env={"PATH": self.env["PATH"]})
            exchange.reply(b"")
        self.site.routes = {f"{GIT}/*": receive}
        rules = (f"git:push=agent/*,refs/tags/agent/*,option:a {REPOSITORY}", f"git:delete=agent/* {REPOSITORY}")
        url, roots = self.granted('echo "$HTTPS_PROXY" "$GIT_SSL_CAINFO"', *rules).stdout.split()
        proxy, chance = urlsplit(url), random.Random(17)
        connection = http.client.HTTPSConnection(str(proxy.hostname), proxy.port,
                                                 context=ssl.create_default_context(cafile=roots))
        self.addCleanup(connection.close)
        connection.set_tunnel(GIT, headers={"Proxy-Authorization": f"Bearer {proxy.password}"})
        commit = call("git", "-C", self.bare, "rev-parse", "main").decode().strip()
        done = []
        for _ in range(300):
            heard.write_text("")
            body, packed = self.body(chance, commit), chance.randrange(3) == 0
            body = gzip.compress(body) if packed else body
            cut = chance.randrange(1, len(body))
            connection.request("POST", "/acme/app.git/git-receive-pack",
                               body if cut % 2 else [body[:cut], body[cut:]],
                               {"Content-Encoding": "gzip"} if packed else {})
            reply = connection.getresponse()
            reply.read()
            if reply.headers["Hallpass-Reason"]:
                self.assertEqual(heard.read_text(), "")
            else:
                done.append(sorted(map(self.action, heard.read_text().splitlines())))
        recorded = [sorted(record["actions"]) for record in self.records()
                    if record.get("verdict") == "allow" and record.get("method") == "POST"]
        self.assertEqual(done, recorded)
        self.assertGreater(len(done), 30)

    @staticmethod
    def action(heard: str) -> str:
        command = re.fullmatch(r"\w{40} (\w{40}) (?:refs/heads/(?!refs/))?(.*)", heard)
        if not command:
            return "git:push=option:" + heard.partition("=")[0]
        return f"git:{'delete' if command[1] == ZERO else 'push'}={command[2]}"
