"""The file of results: for each part, its figures and where they were measured."""
import dataclasses
import json
import os
import platform
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .figures import Failure, Figure
from .system import CORES, HALLPASS, run

VERSION = 1


@dataclass(frozen=True)
class Part:
    date: str
    machine: str
    figures: list[Figure]


def describe_machine() -> str:
    processor = re.search(r"model name\s*: (.*)", cpu := Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    file_system = run("findmnt", "-n", "-o", "FSTYPE", "-T", tempfile.gettempdir()).split()[-1]
    versions = [f"{name} {version[0]}" for name, command in (
        ("hallpass", (HALLPASS, "--version")), ("Squid", ("squid", "-v")), ("Traffic Server", ("traffic_server", "-V")))
        if (version := re.search(r"\d+(\.\d+)+", run(*command)))]
    return (f"{processor[1] if processor else platform.machine()}, {len(CORES)} "
            f"{'virtual cores' if ' hypervisor' in cpu else 'cores'}, {memory:.0f} GiB, {file_system}, "
            f"Linux {'.'.join(platform.release().split('.')[:2])}; {', '.join(versions)}")


def load(path: Path) -> dict[str, Part]:
    if not path.exists():
        return {}
    stored = json.loads(path.read_text())
    if stored["v"] != VERSION:
        raise Failure(f"{path} has version {stored['v']}; remove it and measure again")
    return {name: Part(part["date"], part["machine"], [Figure(**fields) for fields in part["figures"]])
            for name, part in stored["parts"].items()}


def save(path: Path, parts: dict[str, Part]) -> None:
    stored = {name: dataclasses.asdict(part, dict_factory=lambda fields: {
        key: value for key, value in fields if value not in (None, "")}) for name, part in parts.items()}
    rounded = json.loads(json.dumps(stored), parse_float=lambda text: round(float(text), 4))
    text = json.dumps({"v": VERSION, "parts": rounded}, ensure_ascii=False)
    # One figure a line, so that a diff shows what moved.
    path.write_text(text.replace('{"table"', '\n  {"table"').replace(", \n", ",\n") + "\n")
