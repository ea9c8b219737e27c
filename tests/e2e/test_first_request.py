"""What a new user meets: the models on offer, `doctor`, headers, and a window that is known beforehand."""

import json
import os

import pytest

from tests.support.families import KEY, Anthropic, Chat
from tests.support.loopback import Served, Site
from tests.support.repository import write_files
from tests.support.scripted import call
from tests.support.server import run_ivralo
from tests.support.terminal import open_terminal

CLAUDES = [
    {"id": "claude-opus-9"},
    {"id": "claude-sonnet-9"},
    {"id": "claude-sonnet-8"},
    {"id": "claude-haiku-7-20270101"},
    {"id": "claude-fable-1", "lifecycle": "retired"},
]
GPTS = [{"id": "gpt-8", "created": 1}, {"id": "gpt-9", "created": 2}, {"id": "gpt-9-tts", "created": 3}]


def paged(request):
    first = "after_id" not in request.query
    return {"data": CLAUDES[:3] if first else CLAUDES[3:], "has_more": first}


def test_the_first_run_offers_what_the_providers_list(workspace):
    with Site({"/v1/models": paged, "/models": {"data": GPTS}}) as site:
        keys = {
            f"{maker}_{name}": value
            for maker in ("ANTHROPIC", "OPENAI")
            for name, value in {"API_KEY": KEY, "BASE_URL": site.url}.items()
        }
        with open_terminal(workspace, ready="Choose a model", **keys) as terminal:
            offered = [row.lstrip("› ").split()[1] for row in terminal.rows if "paid for" in row]
    claudes = ["anthropic:claude-sonnet-9", "anthropic:claude-opus-9", "anthropic:claude-haiku-7-20270101"]
    assert offered == [*claudes, "openai:gpt-9", "openai:gpt-8"]


@pytest.mark.parametrize(
    ("name", "listing", "mark"),
    [
        ("claude-haiku-7", paged, "ok"),
        ("claude-fable-1", paged, "FIX"),
        ("claude-sonnet-4-5", paged, "FIX"),
        ("a", Served({"error": {"message": "Forbidden"}}, 403), "FIX"),
        ("a", Served([{"error": {"message": "API key not valid."}}], 400), "FIX"),
        ("a", Served({"error": {"message": "Missing scopes: api.model.read"}}, 403), "note"),
    ],
)
def test_doctor_goes_by_the_list(workspace, name, listing, mark):
    with Site({"/v1/models": listing}) as site:
        environment = os.environ | {"IVRALO_BASE_URL": site.url}
        done = run_ivralo("doctor", "--model", f"anthropic:{name}", cwd=workspace, env=environment)
    assert done.stdout.splitlines()[1].split()[:2] == [mark, "model"]


def test_the_sdks_variables_reach_their_server_and_no_command(workspace):
    steps = [[call("run_command", command="env")], "Done."]
    variables = {
        "ANTHROPIC_AUTH_TOKEN": "token-1234",
        "ANTHROPIC_CUSTOM_HEADERS": f"anthropic-workspace-id: wrkspc_1\nX-Api-Key: {KEY}",
    }
    with Anthropic(lambda *_: steps.pop(0)) as server:
        environment = os.environ | variables | {"ANTHROPIC_BASE_URL": server.url, "OPENAI_ORG_ID": "org-1234"}
        done = run_ivralo(
            "ask", "Go", "--model", server.model, "--allow", "run_command", cwd=workspace, env=environment
        )
    assert done.stdout == "Done.\n" and server.received[-1].headers["authorization"] == "Bearer token-1234"
    seen = json.dumps(server.bodies[-1])
    assert "ANTHROPIC_BASE_URL" in seen and not any(secret in seen for secret in ("token-1234", KEY, "org-1234"))


def test_headers_go_only_to_the_provider_of_the_model(workspace, home):
    with Site() as site:
        (home / "config.toml").write_text('model = "anthropic:a"\n[headers]\nX-Team = "secret"\n')
        run_ivralo("ask", "Go", "--model", "chat:b", cwd=workspace, env=os.environ | {"OPENAI_BASE_URL": site.url})
    assert site.received and not any("x-team" in one.headers for one in site.received)


@pytest.mark.parametrize("line", ['X = "a\\r\\nInjected: secret"', '"a b" = "secret"', 'Content-Length = "1"'])
def test_a_header_that_cannot_be_sent_is_a_usage_error(workspace, home, line):
    (home / "config.toml").write_text(f'model = "chat:a"\nbase_url = "http://127.0.0.1:1"\n[headers]\n{line}\n')
    done = run_ivralo("ask", "Go", cwd=workspace)
    assert done.returncode == 2 and "[headers]" in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize(
    ("name", "facts"), [("a", {"max_model_len": 8192}), ("a", {"meta": {"n_ctx": 8192}}), ("gpt-4", {})]
)
def test_the_window_is_known_before_it_overflows(workspace, home, name, facts):
    write_files(workspace, {f"{n}.txt": f"file {n} is padding\n" * 300 for n in range(8)})
    steps = [*([call("read_file", path=f"{n}.txt")] for n in range(8)), "Done."]

    class Narrow(Chat):
        model = f"chat:{name}"

        def listed(self):
            return super().listed() | facts

        def complaint(self, body):
            return "no" * (len(json.dumps(body)) > 8192 * 4)

        def events(self, body, text, calls):
            *events, last = super().events(body, text, calls)
            return [*events, last | {"usage": {"prompt_tokens": len(json.dumps(body)) // 4, "completion_tokens": 9}}]

    with Narrow(lambda system, _: "A summary." if "Summarise" in system else steps.pop(0)) as server:
        server.configure(home)
        done = run_ivralo("ask", "Go", cwd=workspace, env=os.environ | {"IVRALO_API_KEY": KEY})
    assert (done.stdout, server.refusals) == ("Done.\n", []) and "compacted" in done.stderr
