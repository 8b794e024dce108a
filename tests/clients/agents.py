"""The real agents, each with its line from docs/agents.md, against stand-ins for their vendors.

`scripts/test --agents` installs and runs them. The keys are made up, and no packet can leave.
"""
import base64
import json
import re
from collections.abc import Callable

import model_apis
from lab import CHECKOUT, Lab
from network import Exchange
from terminal import Terminal


def documented_line(agent: str, table: int = 0) -> str:
    page = (CHECKOUT / "docs/agents.md").read_text()
    return str(re.findall(rf"^\| {agent} \| `([^`]*hallpass run .+?)` \|", page, re.MULTILINE)[table])


class Tasks(Lab):
    hosts = ("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com")

    def offer(self, route: str, header: str, credential: str, model: Callable[[Exchange, bytes], None]) -> None:
        def answer(exchange: Exchange) -> None:
            body = exchange.body()
            if exchange.headers[header] != credential:
                return exchange.reply(b'{"error": {"message": "wrong key"}}', "application/json", 401)
            model(exchange, body)
        self.site.routes[route] = answer

    def assert_finishes(self, agent: str, arguments: str, variable: str, key: str, line: str = "") -> None:
        self.env[variable] = key
        self.output("git init -q")
        outcome = self.shell(f"{line or documented_line(agent)} {arguments}", patience=300)
        told = f"{outcome.stdout}{outcome.stderr}{self.site.requests}"
        self.assertEqual(outcome.returncode, 0, told)
        self.assertIn(model_apis.LAST_WORDS, outcome.stdout, told)
        self.assertTrue(any("model_tokens" in record for record in self.records()), told)
        self.assertEqual({record["verdict"] for record in self.records() if "actions" in record}, {"allow"}, told)
        self.assertIn("HALLPASS_TRUST_DIR=", (self.work / "seen").read_text())
        # Whatever the agent or its tool wrote, the private home layer and the log included
        self.assertEqual(self.shell(f"grep -rlF -D skip {key} {self.folder}").stdout, "")
        self.assertNotIn(key, told)

    def test_claude_code(self) -> None:
        key = "sk-ant-api03-" + "Aa1" * 32
        self.offer("api.anthropic.com/v1/messages", "x-api-key", key, model_apis.anthropic)
        self.assert_finishes("Claude Code", "-p 'Do the task' --allowedTools Bash", "ANTHROPIC_API_KEY", key)

    def test_claude_code_with_a_rule_on_models_and_a_budget(self) -> None:
        key = "sk-ant-api03-" + "Aa1" * 32
        self.offer("api.anthropic.com/v1/messages", "x-api-key", key, model_apis.anthropic)
        page = (CHECKOUT / "docs/actions-models.md").read_text()
        line = re.findall(r"^hallpass run .+ claude$", page, re.MULTILINE)[0]
        self.assert_finishes("Claude Code", "-p 'Do the task' --allowedTools Bash", "ANTHROPIC_API_KEY", key, line)

    def test_claude_code_with_a_subscriptions_token(self) -> None:
        key = "sk-ant-oat01-" + "Aa1" * 32
        self.offer("api.anthropic.com/v1/messages", "Authorization", f"Bearer {key}", model_apis.anthropic)
        self.assert_finishes("Claude Code", "-p 'Do the task' --allowedTools Bash", "CLAUDE_CODE_OAUTH_TOKEN", key)

    def test_codex(self) -> None:
        key = "sk-proj-" + "Aa1" * 32
        self.offer("api.openai.com/v1/responses", "Authorization", f"Bearer {key}", model_apis.openai)
        self.assert_finishes("Codex", "exec --sandbox workspace-write 'Do the task'", "CODEX_API_KEY", key)

    def test_codex_with_the_placeholder_as_its_login(self) -> None:
        key = self.env["OPENAI_API_KEY"] = "sk-proj-" + "Aa1" * 32
        self.offer("api.openai.com/v1/responses", "Authorization", f"Bearer {key}", model_apis.openai)
        self.confined("printenv OPENAI_API_KEY | codex login --with-api-key", "preset:codex").check_returncode()
        self.assert_finishes("Codex", "exec --sandbox workspace-write 'Do the task'", "OPENAI_API_KEY", key)

    def test_gemini(self) -> None:
        key = "AIza" + "Aa1bc" * 7
        self.offer("generativelanguage.googleapis.com/*", "x-goog-api-key", key, model_apis.gemini)
        self.assert_finishes("Gemini CLI", "--skip-trust --yolo -p 'Do the task'", "GEMINI_API_KEY", key)


class Logins(Lab):
    """The test takes the browser's part."""

    hosts = ("api.anthropic.com", "platform.claude.com", "auth.openai.com", "oauth2.googleapis.com", "github.com",
             "api.github.com")
    token = "the-token-of-a-login"
    files = (".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".copilot/config.json")
    own_login = '{"access_token": "the-users-own"}'

    def setUp(self) -> None:
        super().setUp()
        for file in self.files:
            (self.home / file).parent.mkdir()
            (self.home / file).write_text(self.own_login)

    def answer(self, route: str, **fields: object) -> None:
        def reply(exchange: Exchange) -> None:
            exchange.body()
            exchange.reply(json.dumps(fields).encode(), "application/json")
        self.site.routes[route] = reply

    def issue_tokens(self, route: str, **more: object) -> None:
        self.answer(route, access_token=self.token, refresh_token="r", expires_in=9999, token_type="Bearer", **more)

    def open(self, line: str) -> Terminal:
        terminal = Terminal(line, self.work, self.env)
        self.addCleanup(terminal.close)
        return terminal

    def assert_kept_inside(self, file: str) -> None:
        self.assertIn(self.token, self.confined(f"cat ~/{file}").stdout)
        self.assertEqual((self.home / file).read_text(), self.own_login)

    def test_the_users_own_are_hidden_unless_named(self) -> None:
        for file in self.files:
            self.assertNotIn("the-users-own", self.confined(f"cat ~/{file}").stdout)
            self.assertEqual(self.output(f"hallpass run --read ~/{file} -- cat ~/{file}"), self.own_login)

    def test_claude_code_starts_for_the_first_time(self) -> None:
        self.answer("api.anthropic.com/api/hello")
        self.answer("platform.claude.com/v1/oauth/hello")
        self.open(documented_line("Claude Code")).expect("Choose the text style")

    def test_claude_code(self) -> None:
        self.issue_tokens("platform.claude.com/v1/oauth/token", scope="user:inference user:profile")
        self.answer("api.anthropic.com/api/oauth/*", account={"uuid": "a", "email": "a@lab.test"},
                    organization={"uuid": "o", "organization_type": "claude_pro"})
        terminal = self.open(documented_line("Claude Code", 1))
        terminal.expect("Paste code")
        terminal.type("code#state\r")
        terminal.expect("Login successful")
        terminal.process.wait(60)
        self.assert_kept_inside(".claude/.credentials.json")

    def test_codex(self) -> None:
        claims = base64.urlsafe_b64encode(b'{"email": "a@lab.test"}').decode().rstrip("=")
        self.issue_tokens("auth.openai.com/oauth/token", id_token=f"e30.{claims}.c2ln")
        terminal = self.open(documented_line("Codex", 1))
        state = terminal.expect(r"state=([\w-]+)&")[1]
        self.output(f"curl -sSL 'http://127.0.0.1:1455/auth/callback?code=code&state={state}'")
        terminal.expect("Successfully logged in")
        terminal.process.wait(60)
        self.assert_kept_inside(".codex/auth.json")

    def test_gemini(self) -> None:
        self.issue_tokens("oauth2.googleapis.com/token")
        (self.home / ".gemini/settings.json").write_text('{"security": {"auth": {"selectedType": "oauth-personal"}}}')
        terminal = self.open(documented_line("Gemini CLI", 1))
        terminal.expect("authorization code")
        terminal.type("code\r")
        self.until("the login to be used", lambda: "cloudcode-pa.googleapis.com" in self.dns.names)
        terminal.process.terminate()
        terminal.process.wait(60)
        self.assert_kept_inside(".gemini/oauth_creds.json")

    def test_copilot(self) -> None:
        self.answer("github.com/login/device/code", device_code="d", user_code="AB-12", expires_in=900, interval=1,
                    verification_uri="https://github.com/login/device")
        self.issue_tokens("github.com/login/oauth/access_token")
        self.answer("api.github.com/*", login="someone", id=1, chat_enabled=True)
        terminal = self.open(documented_line("Copilot CLI", 1))
        terminal.expect(r"\(y/N\)")
        terminal.type("y\r")
        terminal.expect("someone")
        terminal.process.wait(60)
        self.assert_kept_inside(".copilot/config.json")
