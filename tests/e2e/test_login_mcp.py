"""`ivralo login mcp`, against a server that wants OAuth."""

import base64
import hashlib
import subprocess
from urllib.parse import parse_qsl, urlencode
from urllib.request import urlopen

from tests.support.extensions import declare
from tests.support.loopback import Served, Site, redirect
from tests.support.scripted import call, last_result
from tests.support.server import IVRALO, run_ivralo, serve


class Guarded(Site):
    """An MCP server that is its own authorization server. Only its latest token is good."""

    def __init__(self):
        super().__init__()
        self.tokens = 0
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "registration")}
        supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        self.pages = {
            "/.well-known/oauth-protected-resource/mcp": {
                "resource": f"{self.url}/mcp",
                "authorization_servers": [self.url],
            },
            "/.well-known/oauth-authorization-server": {"issuer": self.url, **endpoints, **supported},
            "/registration": lambda request: Served(request.json | {"client_id": "c1"}, 201),
            "/authorization": self.authorize,
            "/token": self.issue,
            "/mcp": self.serve_mcp,
        }

    def authorize(self, request):
        self.challenge = request.query["code_challenge"]
        return redirect(request.query["redirect_uri"] + "?" + urlencode({"code": "c", "state": request.query["state"]}))

    def issue(self, request):
        form = dict(parse_qsl(request.body.decode()))
        if form["grant_type"] == "authorization_code":
            proof = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(proof).decode().rstrip("=") == self.challenge
        self.tokens += 1
        return {"access_token": f"token-{self.tokens}", "token_type": "Bearer", "refresh_token": "again"}

    def serve_mcp(self, request):
        if request.headers.get("authorization") != f"Bearer token-{self.tokens}":
            return Served("", 401, {"www-authenticate": "Bearer"})
        if request.method == "GET" or "id" not in (asked := request.json):
            return Served("", 405 if request.method == "GET" else 202)
        info = {"serverInfo": {"name": "s", "version": "1"}, "capabilities": {"tools": {}}}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **info},
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "the user"}]},
        }.get(asked["method"])
        return {"jsonrpc": "2.0", "id": asked["id"]} | (
            {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        )


def test_a_login_is_used_renewed_and_forgotten(workspace, home):
    def ask():
        return run_ivralo("ask", "Begin", "--allow", "mcp__notes__whoami", cwd=workspace)

    with Guarded() as site, serve({"Begin": [call("mcp__notes__whoami"), last_result]}):
        declare(home / "mcp.json", notes={"url": f"{site.url}/mcp"})
        assert "run ivralo login mcp notes" in ask().stderr
        with subprocess.Popen(
            [IVRALO, "login", "mcp", "notes", "--no-browser"], cwd=workspace, stdout=subprocess.PIPE, text=True
        ) as login:
            urlopen(login.stdout.readline().split()[-1]).close()
            assert "Logged in" in login.stdout.read()
        assert ask().stdout == "the user\n" and site.tokens == 1
        site.tokens += 1
        assert ask().stdout == "the user\n" and site.tokens == 3
        assert [file.stat().st_mode & 0o777 for file in (home / "logins").iterdir()] == [0o600]
        assert run_ivralo("login", "mcp", "notes", "--forget", cwd=workspace).returncode == 0
        assert "run ivralo login mcp notes" in ask().stderr


def test_a_server_that_cannot_be_logged_in_to_is_named(workspace, home):
    with Site() as site:
        declare(home / "mcp.json", here={"command": "true"}, plain={"url": site.url})
        declare(workspace / ".mcp.json", theirs={"url": f"{site.url}/theirs"})
        said = {
            "here": "takes no login",
            "theirs": "is not trusted",
            "typo": "Use one of: plain, theirs",
            "plain": "the login failed",
        }
        for name, words in said.items():
            done = run_ivralo("login", "mcp", name, "--no-browser", cwd=workspace)
            assert done.returncode and words in done.stderr
    assert not any("theirs" in target for target in site.targets)
