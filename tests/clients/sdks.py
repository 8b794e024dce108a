"""Programs that use the real SDKs, which scripts/test --clients installs for Node."""
import os
import shlex
import shutil
from pathlib import Path

from lab import Lab

SCRIPTS = Path(__file__).resolve().parent / "node"


def node(lab: Lab, script: str, *arguments: str) -> list[str | Path]:
    """The command that runs a script of node/, for `Lab.start`. The script can `require` the SDKs."""
    modules = os.environ.get("HALLPASS_NODE_MODULES") or lab.fail("scripts/test sets HALLPASS_NODE_MODULES")
    program = shutil.which("node") or lab.fail("node is not installed; scripts/test --clients installs it")
    return ["env", f"NODE_PATH={modules}", program, SCRIPTS / script, *arguments]


def node_line(lab: Lab, script: str, *arguments: str) -> str:
    """The same as a line of shell, for `Lab.granted` and `Lab.confined`."""
    return shlex.join(str(word) for word in node(lab, script, *arguments))
