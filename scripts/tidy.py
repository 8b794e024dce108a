#!/usr/bin/env python3
"""Runs clang-tidy for scripts/lint, on the batches that the build compiles.

A batch is skipped if it has passed before with the same inputs.
"""
import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# g++ reports the compiler's warnings. Not parsing the templates that nothing uses saves a quarter of the time.
TIDY = ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy", "--extra-arg=-Wno-everything",
        "--extra-arg=-Wno-error", "--extra-arg=-fdelayed-template-parsing"]
KEEP_SECONDS = 30 * 24 * 3600
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
FINDING = re.compile(r"^(?=\S.*:\d+:\d+: (?:warning|error|fatal error): )", re.MULTILINE)


@functools.cache
def included(file: Path) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    return [(base / name).resolve() for name in names for base in (file.parent, ROOT) if (base / name).is_file()]


def inputs(source: Path) -> set[Path]:
    """The source, and the project's files that it includes at any depth."""
    found, pending = set(), [source]
    while pending:
        if (file := pending.pop()) not in found:
            found.add(file)
            pending += included(file)
    return found


class Tidy:
    def __init__(self, build: Path, cache: Path, libraries: str) -> None:
        self.build, self.cache = build, cache
        database = json.loads((build / "compile_commands.json").read_text())
        self.commands: dict[Path, str] = {Path(entry["file"]).resolve(): entry["command"] for entry in database}
        version = subprocess.run([TIDY[0], "--version"], check=True, capture_output=True, text=True).stdout
        # The other lines of the version name the processor.
        self.tool = [*TIDY, *re.findall(r"version \S+", version), libraries]

    def relative(self, text: str) -> str:
        """Writes paths from the checkout's root, also those through the build folder's links to headers."""
        text = re.sub(re.escape(f"{self.build}/include/") + r"[^/\s]+/", "", text)
        return text.replace(f"{self.build}/", "build/").replace(f"{ROOT}/", "")

    def mark(self, source: Path) -> Path:
        """The file whose presence says that the source has passed as it is now."""
        flags = [self.relative(word) for word in shlex.split(self.commands[source]) if not word.startswith("-W")]
        contents = [(self.relative(str(file)), hashlib.sha256(file.read_bytes()).hexdigest())
                    for file in sorted(inputs(source) | {ROOT / ".clang-tidy"})]
        return self.cache / hashlib.sha256(json.dumps([self.tool, flags, contents]).encode()).hexdigest()

    def has_passed(self, source: Path) -> bool:
        mark = self.mark(source)
        if passed := mark.exists():
            mark.touch()
        return passed

    def findings(self, source: Path) -> list[str]:
        mark = self.mark(source)
        result = subprocess.run([*TIDY, "-p", self.build, source], cwd=ROOT, capture_output=True, text=True,
                                errors="replace")
        if result.returncode == 0:
            # A file that was saved meanwhile may not be the one that passed.
            if mark == self.mark(source):
                mark.touch()
            return []
        findings = [finding for finding in FINDING.split(self.relative(result.stdout)) if finding]
        return findings or [self.relative(f"{source}: clang-tidy failed\n{result.stderr}")]

    def forget_old_passes(self) -> None:
        for mark in self.cache.iterdir():
            if mark.stat().st_mtime < time.time() - KEEP_SECONDS:
                mark.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    parser.add_argument("--libraries", default="", help="the versions of the system's headers")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    tidy = Tidy(options.build.resolve(), options.cache, options.libraries)
    files = {file.resolve() for file in options.files}
    built = set().union(*map(inputs, tidy.commands))
    unbuilt = sorted(file for file in files - built if file.suffix == ".cpp")
    for file in unbuilt:
        print(tidy.relative(f"{file}: error: no target builds this file"))

    sources = [source for source in sorted(tidy.commands) if inputs(source) & files]
    due = [source for source in sources if not tidy.has_passed(source)]
    print(f"{len(due)} to check, {len(sources) - len(due)} passed before", file=sys.stderr)
    seen = set()
    with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)))) as pool:
        for findings in pool.map(tidy.findings, due):
            for finding in findings:
                # A header's finding comes once for each source that includes it.
                if (headline := finding.partition("\n")[0]) not in seen:
                    seen.add(headline)
                    print(finding, end="", flush=True)
    tidy.forget_old_passes()
    return 1 if seen or unbuilt else 0


if __name__ == "__main__":
    sys.exit(main())
