"""What docs/threat-model.md says of the program itself."""
import os
import subprocess
from pathlib import Path

from lab import PROGRAM, Lab
from network import call


class Hardening(Lab):
    def test_the_program_is_built_with_each_defence(self) -> None:
        described = call("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", PROGRAM).decode()
        for sign in (r"Flags:.* PIE", "GNU_RELRO", "BIND_NOW", r"GNU_STACK .* RW ", "__stack_chk_fail",
                     "__glibcxx_assert_fail"):
            self.assertRegex(described, sign)

    def is_dumpable(self, *command: str | Path) -> bool:
        """Of a command that is reading the file `pipe`. The kernel gives root the /proc files of one that is not."""
        group = 1 if os.geteuid() == 0 else None
        with subprocess.Popen(command, cwd=self.work, env=self.env, group=group) as process:
            try:
                with open(self.work / "pipe", "wb"):
                    return os.stat(f"/proc/{process.pid}/status").st_gid == (group or os.getegid())
            finally:
                process.kill()

    def test_no_command_that_reads_keys_can_leave_a_core_file(self) -> None:
        os.mkfifo(self.work / "pipe")
        self.assertTrue(self.is_dumpable("cat", "pipe"))
        for command in ("serve", "ca", "audit key", "audit verify", "config check", "grant create --task t", "console"):
            with self.subTest(command):
                self.assertFalse(self.is_dumpable(PROGRAM, *command.split(), "--config", "pipe"))
