import pytest
import trio

from ivralo.actors import events as e
from ivralo.actors.agent.compaction import SUMMARY
from ivralo.runtime.models.messages import Overflow, Reply, Usage, User
from ivralo.runtime.models.sizes import size
from tests.support.repository import write_files
from tests.support.scripted import ScriptedModel, as_message, call, check_history, hang, open_instance, scripted_session

WINDOW = 8000
BRIEF = "Long job: read the hundred parts. " + "Mind every detail of this brief. " * 30
TELLS = ["First tell: skip nothing.", "Second tell: count the rows too."]


class SmallModel(ScriptedModel):
    """It refuses what does not fit, counting more tokens than ivralo estimates. The long job goes by a counter, since
    compaction takes away the replies that a script counts."""

    def __init__(self, script, steps, window=WINDOW, states_window=True, summary="So far: parts were read."):
        super().__init__(script, window)
        self.steps, self.states_window, self.summary = iter(steps), states_window, summary
        self.long, self.summarised, self.overflows = [], [], 0

    async def complete(self, request, on_text, on_aside=None):
        await trio.lowlevel.checkpoint()
        check_history(request.messages)
        if (tokens := size(request) * 11 // 10) > WINDOW:
            self.overflows += 1
            raise Overflow("too long", WINDOW if self.states_window else None)
        if request.system == SUMMARY:
            self.summarised.append(request.messages[0].text)
            step = self.summary
        elif any(BRIEF in message.text for message in request.messages if isinstance(message, User)):
            self.long.append(request)
            step = next(self.steps)
            step = step() if callable(step) else step
        else:
            return await super().complete(request, on_text)
        return Reply(as_message(step, self.name), Usage(tokens, 20))


@pytest.fixture(autouse=True)
def parts(workspace, home):
    write_files(workspace, {f"parts/{n}.txt": f"part {n} has a row of words\n" * (20 + n % 7 * 30) for n in range(100)})
    (home / "specialists").mkdir()
    (home / "specialists" / "reader.md").write_text(
        "---\nname: reader\ndescription: Reads.\ngrants: [code.read, ops.read]\ncall_limit: 200\n---\nRead.\n"
    )


def reads(numbers):
    return [call("read_file", path=f"parts/{number}.txt") for number in numbers]


def said(request):
    return "\n".join(message.text for message in request.messages if isinstance(message, User))


@pytest.mark.parametrize(
    "options",
    [{}, {"window": None}, {"window": None, "states_window": False}],
    ids=["known window", "window learnt from an overflow", "window never stated"],
)
@pytest.mark.parametrize("kind", ["main", "instance", "member"])
async def test_a_hundred_calls_in_a_small_window_keep_brief_tells_and_handles(workspace, kind, options):
    def tell(text, then):
        def step():
            (run,) = [task.run for task in session.all(e.TaskStarted) if task.brief == BRIEF]
            assert session.tell_run(run, text)
            return then

        return step

    handle = 2 if kind == "instance" else 1
    steps = [open_instance("Wait for ever", wait=False), *reads(range(100)), call("close_instance", handle=handle)]
    steps[3], steps[50] = tell(TELLS[0], steps[3]), tell(TELLS[1], steps[50])
    start = open_instance(BRIEF, "reader") if kind == "instance" else call("delegate", member="reader", task=BRIEF)
    model = SmallModel({"Begin": [start, "Over."], "Wait for": [hang]}, [*steps, "All read."], **options)
    async with scripted_session(workspace, model) as session:
        assert (await session.turn(BRIEF if kind == "main" else "Begin")).status == "done"
        (report,) = [one for one in session.all(e.Reported) if one.answer == "All read."]
        stored = session.history(report.run)
        assert session.why("part 3 has a row of words").supported
    assert (report.status, report.calls) == ("done", 102)
    assert [event.status for event in stored if isinstance(event, e.CallEnded)] == ["ok"] * 102
    assert 5 < sum(isinstance(event, e.Compacted) for event in stored) < 60
    assert model.overflows == 0 if not options else model.overflows in (1, 2, 3)
    for number, request in enumerate(model.long[1:-1], 1):
        assert f"instance {handle}" in "\n".join(message.text for message in request.messages)
        assert [said(request).count(text) for text in (BRIEF, *TELLS)] == [1, number > 3, number > 50]


async def test_a_colleague_compacts_too(workspace):
    script = {
        "Begin": [call("delegate", member="code-engineer", task="Ask"), "Over."],
        "Ask": [call("ask_member", member="reader", question=BRIEF), "Asked."],
    }
    async with scripted_session(workspace, SmallModel(script, [*reads(range(15)), "All read."])) as session:
        await session.turn("Begin")
    (colleague,) = [who.run for who in session.all(e.RunStarted) if who.kind == "colleague"]
    assert {event.run for event in session.all(e.Compacted)} == {colleague}
    assert [one.status for one in session.all(e.Reported)] == ["done"] * 3


async def test_one_reply_whose_results_overflow_keeps_the_start_of_each(workspace):
    model = SmallModel({}, [*reads([0]), reads(range(6, 62, 7)), "All read."])
    async with scripted_session(workspace, model) as session:
        assert (await session.turn(BRIEF)).answer == "All read."
    results = [message.text for message in model.long[-1].messages[-8:]]
    assert all(f"part {n} " in text and "call again" in text for n, text in zip(range(6, 62, 7), results, strict=True))


async def test_each_summary_is_given_whole_to_the_next(workspace):
    summary = " ".join(f"fact{number}" for number in range(250))
    model = SmallModel({}, [*reads(list(range(0, 100, 7)) * 6), "All read."], summary=summary)
    async with scripted_session(workspace, model) as session:
        await session.turn(BRIEF)
    assert len(model.summarised) > 2
    assert all(summary in text for text in model.summarised[1:])


async def test_without_a_summary_the_agent_keeps_excerpts(workspace):
    model = SmallModel({}, [*reads([0]), "Part 0 has twenty rows.", "Yes."], summary="")
    async with scripted_session(workspace, model) as session:
        assert not await session.compact()
        await session.turn(BRIEF)
        assert await session.compact()
        await session.turn("Sure?")
    assert "Part 0 has twenty rows." in said(model.long[-1])


async def test_a_prompt_that_cannot_fit_fails_at_once(workspace):
    model = SmallModel({}, [])
    async with scripted_session(workspace, model) as session:
        ended = await session.turn(BRIEF * 50)
    assert (ended.status, ended.reason, model.overflows) == ("failed", "too long", 1)


@pytest.mark.parametrize("earlier", [[], ["Begin"]], ids=["first turn", "later turn"])
@pytest.mark.parametrize("options", [{}, {"window": None, "states_window": False}], ids=["known", "never stated"])
async def test_the_session_goes_on_after_a_prompt_that_cannot_fit(workspace, earlier, options):
    summary = " ".join(f"fact{number}" for number in range(150))
    model = SmallModel({"Again": ["Here."], "Begin": ["Noted."]}, [], summary=summary, **options)
    async with scripted_session(workspace, model) as session:
        for prompt in earlier:
            await session.turn(prompt)
        assert (await session.turn("A pasted log. " * 250_000)).status == "failed"
        assert (await session.turn("Again")).answer == "Here."
    assert not earlier or summary in model.seen[-1].said


async def test_an_overflow_that_states_no_window_never_raises_a_known_one(workspace):
    async with scripted_session(workspace, SmallModel({}, [], states_window=False)) as session:
        await session.turn(BRIEF * 200)
        assert (await session.window())[1] == WINDOW


async def test_behind_a_prompt_that_nearly_fills_the_window_results_are_still_read(workspace):
    model = SmallModel(
        {}, ["Measured.", *(call("read_file", path="README.md", limit=n + 1) for n in range(40)), "All read."]
    )
    async with scripted_session(workspace, model) as session:
        await session.turn(BRIEF)
    filling = "x" * int((WINDOW * 0.83 / 1.1 - size(model.long.pop())) * 3.5)
    async with scripted_session(workspace, model) as session:
        assert (await session.turn(BRIEF + filling)).answer == "All read."
    assert all("# Jobs" in request.messages[-1].text for request in model.long[1:])
    assert 0 < len(model.summarised) < 15


@pytest.mark.parametrize("stated", [None, WINDOW])
async def test_one_early_overflow_costs_one_compaction(workspace, stated):
    def overflow():
        raise Overflow("too long", stated)

    first, *rest = (call("read_file", path="README.md", limit=n + 1) for n in range(11))
    model = SmallModel({}, [first, overflow, *rest, "All read."], window=None)
    async with scripted_session(workspace, model) as session:
        assert (await session.turn(BRIEF)).answer == "All read."
    assert len(session.all(e.Compacted)) == 1


async def test_a_cut_report_is_the_one_for_that_call_among_a_members_many(workspace):
    tasks = [call("delegate", member="librarian", task="Look")] * 4
    findings = (f"Finding {number}. " * 500 for number in range(4))
    roomy = ScriptedModel({"Look": [lambda seen: next(findings)]})

    class TwoModels(SmallModel):
        async def complete(self, request, on_text, on_aside=None):
            return await (roomy if request.messages[0].text == "Look" else super()).complete(request, on_text)

    model = TwoModels({}, [tasks, "All read."])
    async with scripted_session(workspace, model) as session:
        await session.turn(BRIEF)
    results = model.long[-1].messages[-4:]
    assert all(
        f"> Finding {number}." in one.text and "characters cut" in one.text for number, one in enumerate(results)
    )
    assert all(one.text.endswith("Changed: nothing") for one in results)


async def test_reports_that_overflow_together_lose_only_answer_and_calls(workspace):
    edits = [call("write_file", path=f"new/{number}.txt", content=f"line {number}\n") for number in range(8)]
    script = {"Look": [edits, "A long finding. " * 400]}
    model = SmallModel(script, [[open_instance("Look", "code-engineer")] * 4, "All read."])
    async with scripted_session(workspace, model) as session:
        await session.turn(BRIEF)
    assert (len(session.all(e.Compacted)), model.summarised) == (1, [])
    for handle, result in enumerate(model.long[-1].messages[-4:], 1):
        whole = session.report(handle).text
        assert result.text.startswith(whole[:150])
        assert result.text.endswith(whole[whole.index("\nChanged:") :])
