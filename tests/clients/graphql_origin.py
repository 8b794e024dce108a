"""graphql-js for a Site's routes."""
import json
import subprocess
import threading
from typing import Any

from lab import Lab
from sdks import node


class GraphqlJs(subprocess.Popen[str]):
    def __init__(self, lab: Lab) -> None:
        super().__init__(node(lab, "graphql_origin.js"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.turn = threading.Lock()

    def ask(self, request: dict[str, Any]) -> Any:
        """With `data`, what the query selects of it. Without, the root fields that ran, with their arguments."""
        assert self.stdin and self.stdout
        with self.turn:
            print(json.dumps(request), file=self.stdin, flush=True)
            return json.loads(self.stdout.readline())
