"""Members, parallel coders, colleagues, and the dialog that lends an account."""

import pytest
import trio

from ivralo.actors import events as e
from tests.support.extensions import markdown
from tests.support.google import mail
from tests.support.outside import calls_of
from tests.support.repository import git, write_files
from tests.support.scripted import all_results, call, hang, last_result, open_instance, scripted_session

INSTANCE_TOOLS = {"run_instance", "instance_report", "tell_instance", "close_instance"}


def delegate(task, member="code-engineer"):
    return call("delegate", member=member, task=task)


def ask(question, member="librarian"):
    return call("ask_member", member=member, question=question)


def started(session, kind):
    return [who for who in session.all(e.RunStarted) if who.kind == kind]


async def test_a_member_keeps_its_conversation_through_turns_and_a_resume_and_sees_no_other(workspace):
    script = {f"Turn {n}": [delegate(f"Task {n}", "Code Engineer"), last_result] for n in "123"}
    script |= {f"Task {n}": [f"Answer {n}"] for n in "123"}
    async with scripted_session(workspace, script) as first:
        await first.turn("Turn 1")
        await first.turn("Turn 2")
    async with scripted_session(workspace, script, resume=first.id) as second:
        ended = await second.turn("Turn 3")
    (seen,), (member,) = second.model.requests("Task 3"), started(first, "member")
    assert [message.text for message in seen.request.messages] == ["Task 1", "Answer 1", "Task 2", "Answer 2", "Task 3"]
    assert ended.answer.startswith(f"Code Engineer · run {member.run} · done") and "> Answer 3" in ended.answer
    assert "git.commit" in member.grants


async def test_a_member_edits_the_workspace_through_the_dialog(workspace):
    script = {
        "Go": [delegate("Add notes"), last_result],
        "Add notes": [call("write_file", path="N", content="n"), "Ok"],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        ended = await session.turn("Go")
    (question,) = session.asked
    assert (question.heading, question.brief) == ("Code Engineer, for the main agent", "Add notes")
    assert (workspace / "N").read_text() == "n" and "Changed: N" in ended.answer


async def test_two_tasks_for_one_member_take_turns(workspace):
    script = {"Go": [[delegate(task, "librarian") for task in ("First", "Second")], all_results]}
    async with scripted_session(workspace, script | {"First": ["One"], "Second": ["Two"]}) as session:
        await session.turn("Go")
    assert [ended.text.splitlines()[1] for ended in session.all(e.CallEnded)] == ["> One", "> Two"]
    assert len(started(session, "member")) == 1 and "First" in session.model.requests("Second")[0].said


async def test_several_tasks_for_the_code_engineer_run_at_once_on_the_present_files(workspace, home):
    (workspace / "README.md").write_text("# Not committed\n")
    arrived, both = [], trio.Event()

    def coder(name):
        async def write_once_both_work(seen):
            arrived.append(name)
            if len(arrived) == 2:
                both.set()
            await both.wait()
            return call("write_file", path=name, content=seen.results[0])

        return [call("read_file", path="README.md"), write_once_both_work, "Written"]

    script = {"Go": [[delegate("Make A"), delegate("Make B")], all_results], "Make A": coder("A"), "Make B": coder("B")}
    async with scripted_session(workspace, script, allow=["edit_file"]) as session:
        await session.turn("Go")
    assert all("Not committed" in (workspace / name).read_text() for name in "AB")
    assert ["/coder-" in cut.path for cut in session.all(e.WorktreeCut)] == [True, True]
    assert not any("git.commit" in who.grants for who in started(session, "coder"))
    assert len(git(workspace, "worktree", "list").splitlines()) == 1


async def test_a_parallel_coder_holds_the_account_that_was_lent_to_it(workspace, home):
    write_files(home, {"specialists/code-engineer.md": markdown("grants: code.read, code.edit, github.read")})
    script = {"Go": [[delegate("Job")] * 2, all_results], "Job": ["Done"]}
    async with scripted_session(workspace, script, answers="y") as session:
        assert (await session.turn("Go")).answer.count("Lifted: github.read") == len(session.asked) == 2


async def test_an_interrupt_stops_a_member_with_its_colleague_and_it_works_again(workspace):
    script = {"Go": [delegate("Slow")], "Slow": [ask("Ponder")], "Ponder": [hang]}
    script |= {"Again": [delegate("Quick"), last_result], "Quick": ["Here"]}
    async with scripted_session(workspace, script) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Go")
            await trio.testing.wait_all_tasks_blocked()
            await session.until(lambda: session.model.requests("Ponder"))
            session.interrupt()
        assert [report.status for report in session.all(e.Reported)] == ["stopped"] * 3
        assert session.model.streams == 0
        assert "> Here" in (await session.turn("Again")).answer


@pytest.mark.parametrize("how", ["end", "cancel"])
async def test_a_session_ends_while_a_task_waits_for_a_busy_member(workspace, how):
    script = {"Go": [[delegate("Slow", "librarian"), delegate("Next", "librarian")]], "Slow": [hang]}
    with trio.CancelScope() as scope:
        async with scripted_session(workspace, script) as session, trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Go")
            await session.until(lambda: session.model.requests("Slow") and len(session.all(e.CallStarted)) == 2)
            await trio.testing.wait_all_tasks_blocked()
            await session.end() if how == "end" else scope.cancel()
    assert [ended.status for ended in session.all(e.CallEnded)] == ["stopped", "stopped"]
    assert not session.world.agents


async def test_a_colleague_answers_from_its_own_run_as_one_step_with_no_dialog(workspace, site):
    site.pages["/docs"] = "Use retries=5"
    script = {
        "Go": [delegate("Fix retries"), "Done"],
        "Fix retries": [ask("What do the docs say?"), "Fixed"],
        "What do the docs say?": [call("web_fetch", url=f"{site.url}/docs"), last_result],
    }
    async with scripted_session(workspace, script, answers="n") as session:
        await session.turn("Go")
    (step,), (colleague,) = calls_of(session, "Code Engineer"), started(session, "colleague")
    assert step.source == colleague.run and step.text.startswith(f"Librarian · run {colleague.run} · done")
    assert step.text.splitlines()[1:4] == ["> Use retries=5", "Calls:", f"  web_fetch {site.url}/docs → 13 characters"]
    assert session.model.requests("What do the docs say?")[0].said == "What do the docs say?"
    assert not session.asked


async def test_who_carries_what(workspace):
    script = {
        "Go": [[ask("No"), delegate("Member job", "incident-investigator"), open_instance("Instance job")], "Done"],
        "Member job": [[delegate("No"), ask("Colleague job", "code-engineer")], "Done"],
        "Instance job": [[ask("No"), delegate("No")], "Done"],
        "Colleague job": [[ask("No"), open_instance("No"), call("write_file", path="N", content="")], "Done"],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Go")
    tools = {marker: set(session.model.requests(marker)[0].tools) for marker in script}
    assert [sorted(held & {"delegate", "ask_member"}) for held in tools.values()] == [
        ["delegate"],
        ["ask_member"],
        [],
        [],
    ]
    assert not tools["Colleague job"] & INSTANCE_TOOLS and started(session, "colleague")[0].grants == ("code.read",)
    assert not tools["Go"] & {"mail_read", "mail_send", "github_read", "github_comment"}
    assert sum(ended.status == "refused" for ended in session.all(e.CallEnded)) == 7 and not session.asked


async def test_a_colleague_counts_against_the_tokens_of_the_turn(workspace, home):
    (home / "config.toml").write_text("[limits]\nmax_tokens = 400\n")
    script = {"Go": [delegate("Job"), "Done"], "Job": [ask("Loop"), "Done"], "Loop": [call("list_files")]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Go")
    report = session.all(e.Reported)[0]
    assert (report.run, report.status) == (
        started(session, "colleague")[0].run,
        "limit",
    ) and "max_tokens" in report.reason


async def test_a_question_to_the_secretary_asks_first_and_so_does_its_send(workspace, google):
    script = {
        "Go": [delegate("Tell Ann"), "Done"],
        "Tell Ann": [ask("Mail her the fix", "secretary"), last_result],
        "Mail her the fix": [call("mail_send", to="ann@example.com", subject="Fix", body="Done"), "Sent"],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Go")
    lift, send = session.asked
    assert (lift.kind, lift.heading, lift.detail) == ("lift", "Code Engineer, for the main agent", "Mail her the fix")
    assert (send.kind, send.heading) == ("send", "Secretary, answering the Code Engineer, for the main agent")
    assert len(google.sent) == 1 and "Lifted: google.read" in calls_of(session, "Code Engineer")[0].text


WAYS = {
    "instance": lambda who: [open_instance("Look it up", who), last_result],
    "member": lambda who: [delegate("Look it up", who), last_result],
    "colleague": lambda who: [delegate("Ask around"), last_result],
}


def reading_accounts(way, who):
    read = call("mail_search") if who == "secretary" else call("github_search", query="bug")
    return {
        "Go": WAYS[way](who),
        "Ask around": [ask("Look it up", who), last_result],
        "Look it up": [read, last_result],
    }


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("who", "grant"), [("secretary", "google.read"), ("github-clerk", "github.read")])
async def test_an_account_is_lent_by_a_dialog_each_time_and_the_report_says_so(
    workspace, google, github, way, who, grant
):
    google.mails["m1"] = mail("Lunch", "At noon")
    async with scripted_session(workspace, reading_accounts(way, who), answers="y") as session:
        answers = [(await session.turn("Go")).answer for _ in range(2)]
    assert [(one.kind, one.detail, set(one.keys)) for one in session.asked] == [("lift", "Look it up", {"y", "n"})] * 2
    assert grant in session.asked[0].title and all(f"Lifted: {grant}" in answer for answer in answers)
    assert ("Lunch" if who == "secretary" else "No results") in answers[0]
    assert grant not in session.main.grants


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("answers", ["n", None], ids=["no", "unattended"])
async def test_without_a_yes_no_reader_of_an_account_is_built(workspace, google, way, answers):
    allow = ["run_instance", "delegate", "ask_member", "mail_search"]
    async with scripted_session(workspace, reading_accounts(way, "secretary"), answers=answers, allow=allow) as session:
        assert "Refused" in (await session.turn("Go")).answer
    assert "secretary" not in [who.specialist for who in session.all(e.RunStarted)] and not google.received


async def test_only_the_main_agent_can_have_an_account_lent_to_an_instance(workspace):
    script = {"Go": [delegate("Job"), last_result], "Job": [open_instance("Mail", "secretary"), last_result]}
    async with scripted_session(workspace, script, answers="y") as session:
        assert "Refused: no google.read" in (await session.turn("Go")).answer
    assert not session.asked


@pytest.mark.parametrize(("step", "message"), [(delegate("Job", "plumber"), "librarian"), (delegate(" "), "empty")])
async def test_a_bad_delegation_builds_nothing(workspace, step, message):
    async with scripted_session(workspace, {"Go": [step, last_result]}) as session:
        assert message in (await session.turn("Go")).answer
    assert not started(session, "member")
