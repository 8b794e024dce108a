#!/usr/bin/python3
"""Issues a grant, runs a job with it, revokes it however the job ends, and keeps the summary in TASK.summary.json.

usage: orchestrator.py TASK [GRANT_FLAG...] -- COMMAND...
example: orchestrator.py build-412 --allow example.com --ttl 10m -- curl https://example.com/

COMMAND gets the proxy variables and is not confined here, so it should be what starts the sandbox.
"""
import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def hallpass(*words: str) -> str:
    return subprocess.run(["hallpass", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def server_flags(flags: list[str]) -> list[str]:
    """Those that say which server is meant, which every command needs."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("--config", "--state-dir"):
        parser.add_argument(name, dest=name)
    return [f"{name}={value}" for name, value in vars(parser.parse_known_args(flags)[0]).items() if value]


def run(task: str, flags: list[str], command: list[str]) -> int:
    server = server_flags(flags)
    # If this process is killed outright, the grant's ttl ends the access.
    grant = json.loads(hallpass("grant", "create", "--task", task, *flags, "--json"))
    job = None
    try:
        job = subprocess.Popen(command, env=os.environ | grant["env"], start_new_session=True)
        status = job.wait()
        return status if status >= 0 else 128 - status
    finally:
        for number in STOPS:
            signal.signal(number, signal.SIG_IGN)
        if job:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)
        # This also ends what the job delegated, and cuts the connections of whatever it left running.
        hallpass("grant", "revoke", grant["id"], *server)
        Path(f"{task}.summary.json").write_text(hallpass("audit", "summary", "--task", task, "--json", *server))


def main() -> int:
    if "--" not in sys.argv[2:-1]:
        sys.exit(__doc__)
    for number in STOPS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    dashes = sys.argv.index("--", 2)
    try:
        return run(sys.argv[1], sys.argv[2:dashes], sys.argv[dashes + 1:])
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"orchestrator: {error}", file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main())
