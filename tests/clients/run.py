#!/usr/bin/python3
"""Runs the tests of real clients, in namespaces from which no packet can leave.

usage: tests/clients/run.py [UNITTEST_OPTION...] [test_downloads.Curl ...]

HALLPASS_BIN names the program under test; the default is build/hallpass. With HALLPASS_NO_SKIPS set, a skipped test
is a failure.
"""
import os
import subprocess
import sys
import unittest
from pathlib import Path

INSIDE = "--inside-namespaces"


def enter_namespaces() -> None:
    # sshd cannot drop privileges as a root that is only mapped, so other users keep their own id.
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    os.execvp("unshare", ["unshare", *user, "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child",
                          sys.executable, "-B", __file__, INSIDE, *sys.argv[1:]])


def furnish_namespaces() -> None:
    if os.getpid() != 1:
        sys.exit(f"{INSIDE} is for this script's own use")
    # This hides the sockets of the machine's resolver and D-Bus, which lead out of a network namespace.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"], check=True)
    Path("/run/sshd").mkdir(mode=0o755)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    if sys.argv[1:2] != [INSIDE]:
        enter_namespaces()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    furnish_namespaces()
    arguments = sys.argv[2:]
    if not any(word.startswith("test_") for word in arguments):
        arguments = ["discover", "--start-directory", str(Path(__file__).parent), *arguments]
    result = unittest.main(module=None, argv=["run.py", *arguments], exit=False).result
    if result.skipped and os.environ.get("HALLPASS_NO_SKIPS"):
        sys.exit("\n".join(f"skipped {test}: {why}" for test, why in result.skipped))
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
