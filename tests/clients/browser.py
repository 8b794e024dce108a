"""A tab of headless Chromium, driven through the DevTools protocol on a pair of pipes."""
import base64
import json
import os
import select
import subprocess
from pathlib import Path
from typing import Any

FLAGS = ["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
         "--disable-breakpad", "--no-proxy-server"]


class Browser:
    def __init__(self, profile: Path, env: dict[str, str]) -> None:
        # Chromium refuses to start its sandbox as root.
        flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        self.process = subprocess.Popen(["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags],
                                        env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        stderr=subprocess.DEVNULL, bufsize=0)
        self.unread = b""
        self.sent = 0
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}
        self.new_tab()

    def close(self) -> None:
        """Closing the pipe makes Chromium leave, with its helpers."""
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()

    def new_tab(self) -> None:
        self.session = {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setDeviceMetricsOverride", width=1280, height=860, deviceScaleFactor=1, mobile=False)

    def send(self, method: str, **params: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.sent += 1
        self.process.stdin.write(json.dumps({"id": self.sent, "method": method, "params": params, **self.session})
                                 .encode() + b"\0")
        while True:
            while b"\0" not in self.unread:
                more = select.select([self.process.stdout], [], [], 90)[0] and self.process.stdout.read(1 << 20)
                if not more:
                    raise RuntimeError(f"Chromium did not answer {method}")
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            message = json.loads(text)
            if message.get("id") != self.sent:
                self.events.append(message)
            elif "error" in message:
                raise RuntimeError(f"{method}: {message['error']}")
            else:
                return message["result"]

    def open(self, url: str) -> None:
        self.send("Page.navigate", url=url)

    def evaluate(self, expression: str) -> Any:
        outcome = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in outcome:
            raise RuntimeError(f"{expression}: {outcome['result']}")
        return outcome["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        """The text of each such element that is on show."""
        found: list[str] = self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})]"
                                         ".filter(e => e.checkVisibility()).map(e => e.textContent)")
        return found

    def click(self, selector: str) -> None:
        """With the mouse, so an element that is hidden or covered is not hit."""
        box = self.evaluate(f"(e => (e.scrollIntoView({{block: 'center'}}), e.getBoundingClientRect().toJSON()))"
                            f"(document.querySelector({json.dumps(selector)}))")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1,
                      x=box["x"] + box["width"] / 2, y=box["y"] + box["height"] / 2)

    def type(self, selector: str, text: str) -> None:
        self.click(selector)
        self.send("Input.insertText", text=text)

    def prefer(self, scheme: str) -> None:
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self) -> bytes:
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])

    def seen(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def complaints(self) -> list[Any]:
        """Uncaught errors, and whatever the content security policy stopped."""
        logged = [entry for entry in self.seen("Log.entryAdded") if entry["entry"]["source"] == "security"]
        return self.seen("Runtime.exceptionThrown") + logged
