"""`ivralo acp`, driven by real clients."""

import asyncio
import base64
import functools
import io
import json
import os
import signal
import subprocess
import threading

import acp
import pytest
from acp.schema import EnvVariable, ImageContentBlock, McpServerStdio, ResourceContentBlock
from PIL import Image

from tests.support.acp import check_messages, open_editor, updates_in
from tests.support.coding import coder, write
from tests.support.commands import command
from tests.support.extensions import is_alive, listing_server
from tests.support.repository import write_files
from tests.support.scripted import call, last_result, open_instance
from tests.support.server import IVRALO, run_ivralo, serve
from tests.support.toolchains import ACPX

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")
THREE = {"three": [[open_instance(f"Look {n}") for n in range(3)], "All seen."], "Look": [call("list_files"), "Seen."]}
PRICE = '[prices."chat:scripted"]\ninput = 1000\noutput = 0'


def with_asyncio(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def image(data):
    return ImageContentBlock(type="image", data=base64.b64encode(data).decode(), mime_type="image/png")


async def new_session(editor, workspace, servers=()):
    return (await editor.agent.new_session(cwd=str(workspace), mcp_servers=list(servers))).session_id


@with_asyncio
async def test_an_edit_a_refusal_three_instances_a_cancel_and_a_load(workspace):
    script = {"fix": [FIX, command("touch made"), "Fixed."], "wait": [command("sleep 99")], **THREE}
    with serve(script, PRICE) as server:
        async with open_editor("yn") as editor:
            session = await new_session(editor, workspace)
            assert await editor.prompt(session, "fix") == await editor.prompt(session, "three") == "end_turn"
            waiting = asyncio.create_task(editor.prompt(session, "wait"))
            await editor.until(lambda: editor.asked[2:])
            await editor.agent.cancel(session_id=session)
            assert await waiting == "cancelled"
        (diff,) = editor.asked[0]["toolCall"]["content"]
        assert (
            diff["path"] == str(workspace / "jobs/nightly.py")
            and diff["newText"] == (workspace / "jobs/nightly.py").read_text()
        )
        assert "len(rows)" in diff["oldText"] and not (workspace / "made").exists()
        ended = {one["toolCallId"]: one["status"] for one in editor.updates("tool_call_update") if "status" in one}
        statuses = [ended[one["toolCallId"]] for one in editor.updates("tool_call")]
        assert statuses == ["completed", "failed", *["completed"] * 3, "failed"] and "Seen." not in editor.said()
        assert editor.updates("usage_update")[-1]["cost"]["amount"] == pytest.approx(0.1 * len(server.seen))
        async with open_editor() as later:
            assert [one.session_id for one in (await later.agent.list_sessions()).sessions] == [session]
            await later.agent.load_session(session_id=session, cwd=str(workspace), mcp_servers=[])
            assert later.said() == "Fixed.All seen." and len(later.updates("user_message_chunk")) == 3
            await later.prompt(session, "/undo")
    assert "len(rows)" in (workspace / "jobs/nightly.py").read_text()


@with_asyncio
async def test_each_instance_is_a_session_that_asks_and_is_cancelled_alone(workspace):
    script = {"Begin": [[coder("Stay"), coder("Code")], "Done."], "Code": [write("a", "x\n"), "Wrote."]}
    with serve(script) as server:
        script["Stay"] = [server.hang]
        async with open_editor("yy", subagents={}) as editor:
            session = await new_session(editor, workspace)
            turn = asyncio.create_task(editor.prompt(session, "Begin"))
            await editor.until(
                lambda: any(one.get("state", {}).get("state") == "idle" for one in editor.updates("subagent_update"))
            )
            stays, codes = dict.fromkeys(one["sessionId"] for one in editor.updates("subagent_update", session))
            await editor.agent.cancel(session_id=stays)
            assert await turn == "end_turn"
    assert [one["sessionId"] for one in editor.asked] == [codes] * 2 and (workspace / "a").exists()
    assert (
        editor.said(codes) == "Wrote." and editor.updates("subagent_update")[-1]["state"]["stopReason"] == "cancelled"
    )


@with_asyncio
async def test_plan_mode_commands_images_and_the_editors_servers(workspace):
    write_files(workspace, {".claude/commands/echo.md": "Call it with $1"})
    entry = listing_server([{"name": "say", "inputSchema": {"type": "object"}}])
    given = McpServerStdio(
        name="own", command=entry["command"], args=entry["args"], env=[EnvVariable(name="A", value="b")]
    )
    script = {
        "plan it": [write("a", ""), "The plan."],
        "accepted": ["Begun."],
        "Call it": [call("mcp__own__say", a=1), last_result],
    }
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    with serve(script | {"look": ["Seen."]}) as server:
        async with open_editor("yy") as editor:
            session = await new_session(editor, workspace, [given])
            await editor.agent.set_session_mode(session_id=session, mode_id="plan")
            await editor.prompt(session, "plan it")
            await editor.prompt(
                session,
                "/echo",
                " x ",
                ResourceContentBlock(type="resource_link", name="r", uri=(workspace / "README.md").as_uri()),
            )
            with pytest.raises(acp.RequestError, match="image 1 is a broken image"):
                await editor.prompt(session, "look", image(b"junk"))
            assert "--- README.md ---" in server.seen[-1].said
            await editor.prompt(session, "look", image(picture.getvalue()))
    assert [one["currentModeId"] for one in editor.updates("current_mode_update")] == ["plan", "default"]
    assert {"echo", "undo"} <= {
        one["name"] for one in editor.updates("available_commands_update")[0]["availableCommands"]
    }
    assert (
        '{"a": 1}' in editor.said() and not (workspace / "a").exists() and "image/png" in str(server.seen[-1].request)
    )


def test_junk_gets_errors_and_only_the_protocol_reaches_the_output(workspace):
    def request(method, params):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    lines = ["junk", "[]", "[" * 100_000, '{"id": 1}', "", request("nope", {}), request("initialize", [1])]
    lines += [request("session/prompt", {"sessionId": "x"}), request("initialize", {"protocolVersion": "1"})]
    done = run_ivralo("acp", cwd=workspace, input="\r\n".join(lines))
    codes = [json.loads(line)["error"]["code"] for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, "") and codes == [
        -32700,
        -32600,
        -32700,
        -32600,
        -32601,
        -32602,
        -32002,
        -32602,
    ]


def test_everything_ends_when_the_input_closes(workspace):
    with serve({"go": [command("echo $$; sleep 99")]}):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen([IVRALO, "acp", "--allow", "run_command"], **pipes) as process:

            def send(method, **params):
                print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=process.stdin)
                return map(json.loads, process.stdout)

            session = next(send("session/new", cwd=str(workspace), mcpServers=[]))["result"]["sessionId"]
            messages = send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
            (printed,) = next(found for one in messages if (found := updates_in([one], "tool_call_update")))
            process.stdin.close()
            process.stdout.read()
    assert process.returncode == 0 and not is_alive(int(printed["content"][0]["content"]["text"].strip("`\n")))


def test_acpx_drives_an_edit_a_refusal_three_instances_and_a_cancel(workspace):
    def acpx(policy, prompt):
        line = ["acpx", "--agent", f"{IVRALO} acp", policy, "--format", "json", "exec", prompt]
        environment = os.environ | {"PATH": f"{ACPX}/node_modules/.bin:{os.environ['PATH']}"}
        return subprocess.Popen(line, cwd=workspace, env=environment, stdout=subprocess.PIPE, text=True)

    def messages_of(process):
        check_messages(messages := [json.loads(line) for line in process.communicate(timeout=60)[0].splitlines()])
        assert not [one for one in messages if "error" in one]
        return messages

    asked = threading.Event()
    with serve(script := {"fix": [FIX, "Fixed."], **THREE}) as server:
        script["wait"] = [lambda seen: asked.set() or server.hang(seen)]
        messages_of(acpx("--deny-all", "fix"))
        assert "the user said no" in server.seen[-1].results[0]
        assert messages_of(acpx("--approve-all", "fix"))[-1]["result"] == {"stopReason": "end_turn"}
        assert len(updates_in(messages_of(acpx("--approve-all", "three")), "tool_call")) == 3
        process = acpx("--approve-all", "wait")
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert {"stopReason": "cancelled"} in [one.get("result") for one in messages_of(process)]
    assert "rows[-1]" in (workspace / "jobs/nightly.py").read_text()


@with_asyncio
async def test_a_failed_instance_stays_failed_and_a_patch_names_the_real_files(workspace):
    script = {"Begin": [open_instance("Break"), coder(), "Done."], "Break": [lambda _: (401, {"error": "no"})]}
    with serve(script | {"Code": [write("a", "x\n"), "Done."]}):
        async with open_editor("yy") as editor:
            await editor.prompt(await new_session(editor, workspace / "jobs"), "Begin")
    broken = editor.updates("tool_call")[0]["toolCallId"]
    assert {one.get("status") for one in editor.updates("tool_call_update") if one["toolCallId"] == broken} == {
        None,
        "failed",
    }
    assert [one["toolCall"]["locations"][0]["path"] for one in editor.asked] == [str(workspace / "jobs/a")] * 2
