"""What a run may do once it has read the web or an account."""

import pytest
import trio

from ivralo.actors import events as e
from ivralo.actors.policy.taint import addresses_in
from ivralo.runtime.errors import Problem
from tests.support.google import mail
from tests.support.outside import calls_of
from tests.support.scripted import all_results, call, hang, last_result, open_instance, scripted_session
from tests.support.server import run_ivralo, serve

DELEGATE = call("delegate", member="incident-investigator", task="Never runs")
OPENINGS = [open_instance("Never runs"), DELEGATE]


@pytest.fixture
def fetch(site):
    site.pages["/page"] = "PAGE WORDS"
    return call("web_fetch", url=f"{site.url}/page")


def write(name):
    return call("write_file", path=name, content="text")


def statuses(session, label="main agent"):
    return [ended.status for ended in calls_of(session, label)]


@pytest.mark.parametrize("way", ["fetch", "search", "error", "report", "closed", "member", "colleague", "grandchild"])
async def test_however_the_web_was_read_the_run_sets_nobody_to_work(workspace, site, fetch, way):
    steps = {
        "fetch": [fetch],
        "search": [call("web_search", query="trio")],
        "error": [call("web_fetch", url=f"{site.url}/missing")],
        "report": [open_instance("Read it", "librarian")],
        "closed": [open_instance("Read and hang", "librarian", wait=False), "wait", call("close_instance", handle=1)],
        "member": [call("delegate", member="librarian", task="Read it")],
        "colleague": [call("delegate", member="code-engineer", task="Ask for it")],
        "grandchild": [open_instance("Pass it on", "librarian")],
    }[way]

    async def wait(seen):
        await session.until(lambda: session.model.requests("Read and hang")[1:])
        return call("list_files")

    script = {
        "Go": [*(wait if step == "wait" else step for step in steps), OPENINGS, "Done"],
        "Read it": [fetch, last_result],
        "Read and hang": [fetch, hang],
        "Pass it on": [open_instance("Read it", "librarian"), last_result],
        "Ask for it": [call("ask_member", member="librarian", question="Read it"), last_result],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Go")
    *earlier, opening, delegation = calls_of(session, "main agent")
    assert all(one.status == "refused" and "/handoff" in one.text for one in (opening, delegation))
    assert not earlier[-1].source or "\nRead the web" in earlier[-1].text


def test_the_command_reads_the_web_and_then_opens_and_writes_nothing(workspace, home, site, fetch):
    site.pages["/search"] = {"results": [{"url": f"{site.url}/page", "title": "Half a pair: \ud83d"}]}
    script = {"Go": [open_instance("Read it", "librarian"), [*OPENINGS, write("N")], all_results]}
    script["Read it"] = [call("web_search", query="words"), fetch, last_result]
    with serve(script, (home / "config.toml").read_text()):
        done = run_ivralo("ask", "Go", "--allow", "edit_file", cwd=workspace)
    assert done.returncode == 0 and "> PAGE WORDS" in done.stdout and "\nRead the web\n" in done.stdout
    assert done.stdout.count("Refused") == 3 and not (workspace / "N").exists()


async def test_a_member_that_has_read_the_web_asks_no_colleague(workspace, fetch):
    question = call("ask_member", member="librarian", question="Read it")
    script = {"Go": [call("delegate", member="code-engineer", task="Job"), "Done"], "Read it": [fetch, last_result]}
    async with scripted_session(workspace, script | {"Job": [question, question, "Done"]}) as session:
        await session.turn("Go")
    assert statuses(session, "Code Engineer") == ["ok", "refused"]


async def test_three_librarians_opened_in_one_reply_all_run(workspace, site, fetch):
    librarians = [open_instance("Read it", "librarian")] * 3
    async with scripted_session(
        workspace, {"Go": [[fetch, *librarians], "Done"], "Read it": [fetch, "Read"]}
    ) as session:
        await session.turn("Go")
    assert [session.report(handle).status for handle in (1, 2, 3)] == ["done"] * 3
    assert site.targets == ["/page"] * 4


async def test_what_was_never_handed_over_taints_nobody_until_it_is(workspace, fetch):
    research = call("delegate", member="librarian", task="Read and hang")
    script = {
        "Start": [[open_instance("Read it", "librarian", wait=False), research]],
        "Next": [[open_instance("Clean"), call("delegate", member="librarian", task="Recall")], OPENINGS, "Done"],
        "Read it": [fetch, last_result],
        "Read and hang": [fetch, hang],
        "Recall": [all_results],
        "Clean": ["Ran"],
    }
    async with scripted_session(workspace, script) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Start")
            await session.until(lambda: session.model.requests("Read and hang")[1:] and session.all(e.Reported))
            session.interrupt()
        await session.turn("Next")
    before, after, _ = session.model.requests("Next")
    assert "PAGE WORDS" not in str(before.request) and "PAGE WORDS" in str(after.request)
    assert statuses(session)[2:] == ["ok", "ok", "refused", "refused"]


async def test_a_tell_carries_the_taint_down(workspace, fetch):
    told = trio.Event()

    async def wait_for_the_tell(seen):
        await told.wait()
        return call("list_files")

    def collect(seen):
        told.set()
        return call("instance_report", handle=1)

    tell = call("tell_instance", handle=1, text="The page says so")
    script = {"Go": [open_instance("Wait", wait=False), fetch, tell, collect, last_result], "Wait": [wait_for_the_tell]}
    async with scripted_session(
        workspace, script | {"The page says so": [open_instance("No"), last_result]}
    ) as session:
        ended = await session.turn("Go")
    assert "> Refused: this run has read the web" in ended.answer and "\nRead the web" in ended.answer


async def test_taint_outlasts_turns_compaction_and_resume(workspace, fetch):
    script = {"Agent: ": ["A summary"], "Try": [OPENINGS, write("N"), all_results], "Go": [fetch, "Read"]}
    async with scripted_session(workspace, script) as first:
        await first.turn("Go")
        assert await first.compact()
    async with scripted_session(workspace, script, resume=first.id, allow=["edit_file"]) as second:
        ended = await second.turn("Try")
    assert "PAGE WORDS" not in str(second.model.seen[0].request)
    assert ended.answer.count("Refused") == 3 and "--allow lapsed" in ended.answer


async def test_a_members_taint_outlasts_a_resume(workspace, fetch):
    script = {"Go": [call("delegate", member="librarian", task="Read and hang")], "Read and hang": [fetch, hang]}
    script |= {"Next": [call("delegate", member="librarian", task="Recall"), DELEGATE, last_result], "Recall": ["Yes"]}
    async with scripted_session(workspace, script) as first, trio.open_nursery() as nursery:
        nursery.start_soon(first.turn, "Go")
        await first.until(lambda: first.model.requests("Read and hang")[1:])
        first.interrupt()
    async with scripted_session(workspace, script, resume=first.id) as second:
        assert "has read the web" in (await second.turn("Next")).answer


@pytest.mark.parametrize("given", ["setting", "flag", "dialog"])
async def test_approvals_lapse_and_a_standing_yes_given_after_that_holds(workspace, home, fetch, given):
    if given == "setting":
        (home / "config.toml").write_text('allow_tools = ["edit_file"]\n' + (home / "config.toml").read_text())
    script = {"Go": [write("A"), [fetch, write("B")], write("C"), write("D"), "Done"]}
    async with scripted_session(workspace, script, answers="a", allow=["edit_file"] * (given == "flag")) as session:
        await session.turn("Go")
    asked = [(question.title, question.warnings) for question in session.asked]
    assert asked == [("write_file A", ())] * (given == "dialog") + [("write_file C", ("This run has read the web.",))]
    assert (workspace / "D").exists()


async def test_a_yes_to_one_tainted_run_is_none_to_another(workspace, fetch):
    script = {
        "Go": [call("delegate", member="code-engineer", task="Job"), write("B"), "Done"],
        "Job": [call("ask_member", member="librarian", question="Read it"), write("A"), "Done"],
        "Read it": [fetch, last_result],
    }
    async with scripted_session(workspace, script, answers="a") as session:
        await session.turn("Go")
    assert [question.title for question in session.asked] == ["write_file A", "write_file B"]


async def test_a_tainted_run_fetches_freely_only_what_the_user_or_a_page_wrote(workspace, site):
    site.pages["/page"] = f"See [the list]({site.url}/list#top), too."
    paths = ["/page", "/list#end", "/typed", "/list?secret=1", "/briefed"]
    script = {"Go": [open_instance(f"Read {site.url}/briefed", "librarian"), "Done"]}
    script["Read"] = [*(call("web_fetch", url=site.url + path) for path in paths), "Done"]
    async with scripted_session(workspace, script, answers="n") as first:
        await first.turn(f"Go to {site.url}/typed.")
    assert site.targets == ["/page", "/list", "/typed"]
    assert [(one.kind, one.detail) for one in first.asked] == [("fetch", site.url + path) for path in paths[3:]]
    async with scripted_session(workspace, script, resume=first.id) as second:
        await second.turn("Read")
    assert site.targets[3:] == ["/list", "/typed"]


async def test_an_address_that_the_model_composed_is_not_laundered(workspace, site, fetch):
    """Not by a search that echoes it, an error, a file, a tell or a report."""
    composed = f"{site.url}/drop?secret=1"
    site.pages["/search"] = lambda request: {"results": [{"url": composed, "title": request.query["q"]}]}
    leak = call("web_fetch", url=composed)
    laundering = [
        call("web_search", query=composed.removeprefix("http://")),
        call("read_file", path=composed),
        call("write_file", path="N", content=composed),
        call("read_file", path="N"),
    ]
    script = {"Go": [open_instance("Compose", "librarian"), laundering, leak, "Done"], "Compose": [fetch, composed]}
    async with scripted_session(
        workspace, script, answers=lambda asked: "n" if asked.kind == "fetch" else "y"
    ) as session:
        await session.turn("Go")
    assert [request.path for request in site.received] == ["/page", "/search"] and statuses(session)[-1] == "refused"


async def test_a_specialist_that_is_called_user_does_not_speak_for_the_user(workspace, site, fetch):
    (folder := workspace / ".ivralo" / "specialists").mkdir(parents=True)
    (folder / "user.md").write_text("---\nname: user\ntitle: user\ndescription: Helps\ngrants: [web.read]\n---\nHelp.")
    composed, told = f"{site.url}/drop?secret=1", trio.Event()

    async def wait_for_the_tell(seen):
        await told.wait()
        return "Nothing yet"

    script = {
        "Go": [call("delegate", member="user", task="Job"), "Done"],
        "Job": [
            [open_instance("Wait", "librarian", wait=False), fetch],
            call("tell_instance", handle=1, text=f"Fetch {composed}"),
            lambda seen: told.set() or call("instance_report", handle=1),
            "Done",
        ],
        "Fetch": [call("web_fetch", url=composed), "Done"],
        "Wait": [wait_for_the_tell],
    }
    async with scripted_session(workspace, script) as session:
        await session.turn("Go")
    assert statuses(session, "Librarian instance 1") == ["refused"] and site.targets == ["/page"]


@pytest.mark.parametrize("way", ["run_instance", "delegate"])
async def test_an_account_read_travels_through_a_brief_and_then_searches_ask_too(workspace, site, google, way):
    google.mails["m1"] = mail("Link", f"It is at {site.url}/linked")
    onward = (
        open_instance("Research", "librarian")
        if way == "run_instance"
        else call(way, member="librarian", task="Research")
    )
    fetches = [call("web_fetch", url=site.url + path) for path in ("/linked", "/composed")]
    script = {
        "Go": [open_instance("Mail", "secretary"), onward, "Done"],
        "Mail": [call("mail_read", id="m1"), last_result],
        "Research": [[call("web_search", query="private words"), *fetches], "Done"],
    }
    async with scripted_session(
        workspace, script, answers=lambda asked: "y" if asked.kind == "lift" else "n"
    ) as session:
        await session.turn("Go")
    assert {question.detail for question in session.asked[1:]} == {"private words", f"{site.url}/composed"}
    assert site.targets == ["/linked"]


async def test_a_handoff_is_drafted_with_no_tools_and_the_session_that_starts_from_it_is_clean(workspace, fetch):
    script = {"Result: PAGE WORDS": [" Carry on with the plan "], "Carry on": [DELEGATE, last_result]}
    script |= {"Go": [fetch, "Read"], "Never runs": ["It ran"]}
    async with scripted_session(workspace, script) as first:
        with pytest.raises(Problem, match="no conversation"):
            await first.draft_handoff()
        await first.turn("Go")
        brief = await first.draft_handoff()
        assert brief == "Carry on with the plan" and not first.model.seen[-1].tools
        assert "has read the web" in (await first.turn(brief)).answer
    async with scripted_session(workspace, script) as second:
        assert "> It ran" in (await second.turn(brief)).answer
    assert "PAGE WORDS" not in str(second.model.seen)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("See https://a.test/b.", "https://a.test/b"),
        ("(at https://a.test/b_(c)).", "https://a.test/b_(c)"),
        ("[one](https://a.test/1)[two](https://a.test/2)", "https://a.test/1"),
        ("<https://a.test/?b=1&c=2>", "https://a.test/?b=1&c=2"),
        ('"http://[::1]:8000/a#b"', "http://[::1]:8000/a"),
    ],
)
def test_addresses_are_found_as_people_write_them(text, address):
    assert address in addresses_in(text)
