from pathlib import Path

import pytest

from ivralo.runtime.errors import UsageProblem
from ivralo.ui.text import chain_lines
from tests.support.claims import judge, load
from tests.support.repository import commit
from tests.support.scripted import call, open_instance, scripted_session

FAILURE = "2025-03-01 02:14:07 ERROR nightly export failed after deploy 4812: IndexError"
READ = call("read_log", source="jobs.log")
INVENTED = "The backup disk is full."


@pytest.fixture(autouse=True)
def log(workspace):
    commit(workspace, {"jobs.log": f"2025-03-01 01:00:02 INFO billing finished\n{FAILURE}\n"}, "Log")


async def why(workspace, script, claim, **options):
    async with scripted_session(workspace, script, **options) as session:
        assert (await session.turn("Begin")).status == "done"
        requests = len(session.model.seen)
        chain = session.why(claim)
        assert len(session.model.seen) == requests
        return chain


def evidence(chain):
    return [line for link in chain.links for found in link.evidence for line in found.lines]


async def test_a_paraphrase_is_followed_through_two_levels_of_instances(workspace):
    script = {
        "Begin": [open_instance("Outer"), "I looked. Deploy 4812 broke the nightly export."],
        "Outer": [open_instance("Inner"), "The nightly export has failed since deploy 4812."],
        "Inner": [READ, "After deploy 4812 the nightly export fails with an IndexError."],
    }
    chain = await why(workspace, script, "release 4812 made the nightly exports crash")
    main, outer, inner = (link.run for link in chain.links)
    assert chain.supported
    assert chain_lines(chain) == [
        "Claim: release 4812 made the nightly exports crash",
        f"main agent · run {main} · answer",
        "> Deploy 4812 broke the nightly export.",
        f"└─ Incident Investigator instance 1 · run {outer} · report, through run_instance",
        "   > The nightly export has failed since deploy 4812.",
        f"   └─ Incident Investigator instance 2 · run {inner} · report, through run_instance",
        "      > After deploy 4812 the nightly export fails with an IndexError.",
        "      └─ read_log jobs.log → 2 lines",
        f"         │ {FAILURE}",
        "These lines match the claim. A match is not a proof.",
    ]


async def test_a_claim_is_followed_through_a_colleague(workspace):
    script = {
        "Begin": [call("delegate", member="code-engineer", task="Look"), "The export failed at 02:14."],
        "Look": [call("ask_member", member="incident-investigator", question="When?"), "It failed at 02:14."],
        "When?": [READ, "The export failed at 02:14."],
    }
    chain = await why(workspace, script, "at 2:14 the export broke")
    assert [link.through for link in chain.links] == [None, "delegate", "ask_member"]
    assert evidence(chain) == [FAILURE]


async def test_a_claim_with_no_call_behind_it_is_traced_to_who_made_it(workspace):
    script = {"Begin": [open_instance("Outer"), INVENTED], "Outer": [READ, INVENTED]}
    chain = await why(workspace, script, INVENTED)
    assert not chain.supported
    assert [(link.said, link.evidence) for link in chain.links] == [(INVENTED, ())] * 2
    assert chain_lines(chain)[-1].startswith("no evidence")


@pytest.mark.parametrize("brief", [INVENTED, f"Check.\n\n--- df.txt ---\n1\t{INVENTED}"])
async def test_a_brief_is_no_evidence_even_if_it_looks_like_a_file(workspace, brief):
    script = {"Begin": [open_instance(f"Outer. {brief}", paths=["README.md"]), INVENTED], "Outer": [INVENTED]}
    chain = await why(workspace, script, INVENTED)
    assert not chain.supported
    assert "It had been told so" in "\n".join(chain_lines(chain))


async def test_a_tell_is_no_evidence(workspace):
    steps = [open_instance("Outer", wait=False), call("tell_instance", handle=1, text=INVENTED)]
    script = {"Begin": [steps, call("instance_report", handle=1), INVENTED], "Outer": [INVENTED]}
    chain = await why(workspace, script, INVENTED)
    assert (chain.supported, chain.links[1].was_told) == (False, INVENTED)


@pytest.mark.parametrize(
    "steps",
    [
        [call("read_file", path="the backup disk is full")],
        [call("search_files", pattern=INVENTED)],
        [call("write_file", path="notes.md", content=f"# Notes\n{INVENTED}\n"), call("read_file", path="notes.md")],
        [call("edit_file", path="README.md", old="# Jobs", new=INVENTED), call("git_inspect", view="diff")],
        [call("run_command", command=f"echo '{INVENTED}'")],
        [call("run_command", command="echo the backup disk is full > a.txt"), call("search_files", pattern="disk")],
        [call("run_command", command=f"ls # {INVENTED}")],
        [call("run_python", code=f"print('Checked: {INVENTED}')")],
    ],
    ids=["error", "search", "written", "edited", "echo", "redirected", "comment", "python"],
)
async def test_an_agents_own_words_in_a_result_are_no_evidence(workspace, steps):
    allow = ["edit_file", "run_command", "run_python"]
    assert not (await why(workspace, {"Begin": [*steps, INVENTED]}, INVENTED, allow=allow)).supported


@pytest.mark.parametrize(
    ("step", "claim", "supported"),
    [
        (call("run_command", command="grep 'export failed' jobs.log"), "the export failed", True),
        (call("run_python", code="print('rows counted:', 6 * 7)"), "42 rows were counted", True),
        (call("run_command", command="cat jobs.log; exit 1"), "the export failed", True),
        (call("run_command", command="cat green.txt"), "all tests pass", True),
        (call("run_command", command="cat red.txt"), "all tests pass", False),
        (call("run_command", command="cat red.txt"), "a test fails", True),
        (call("write_file", path="new.md", content="Text"), "I added new.md", True),
        (call("git_inspect", view="log"), "I changed README.md", False),
        (READ, "the nightly export succeeded", False),
        (call("read_file", path="jobs/nightly.py"), "last returns 2 rows", False),
    ],
)
async def test_what_a_call_really_showed_counts(workspace, step, claim, supported):
    green, red = "test_a PASSED\ntests: 3 passed, 0 failed\n", "test_a PASSED\ntests: 1 failed, 2 passed\n"
    commit(workspace, {"green.txt": green, "red.txt": red}, "Outcomes")
    chain = await why(workspace, {"Begin": [step, claim]}, claim, allow=["edit_file", "run_command", "run_python"])
    assert chain.supported is supported


async def test_a_file_given_with_the_brief_is_evidence(workspace):
    script = {"Begin": [open_instance("Outer", paths=["README.md", "jobs.log"]), "Done."], "Outer": ["It failed."]}
    chain = await why(workspace, script, "the export failed")
    assert chain.links[-1].evidence[0].call == "jobs.log, given with the brief"


async def test_it_reaches_what_was_compacted_and_what_came_after_the_last_search_but_no_other_session(workspace):
    script = {"Result: ": ["A summary."], "Begin": ["Nothing yet."], "Read": [READ, "Done."]}
    async with scripted_session(workspace, script) as session, scripted_session(workspace, script) as other:
        await other.turn("Begin")
        await session.turn("Begin")
        assert not session.why("the export failed").supported
        await session.turn("Read")
        await other.turn("Begin")
        assert await session.compact()
        assert evidence(session.why("the export failed")) == [FAILURE]
        assert not other.why("the export failed").supported


async def test_quotes_and_operators_in_a_claim_are_plain_text(workspace):
    async with scripted_session(workspace, {"Begin": [READ, "Done."]}) as session:
        await session.turn("Begin")
        for claim in ('"export" AND (failed*', "^export: 'failed' -- ;", "export\0 failed \udcff \x1b"):
            chain = session.why(claim)
            assert evidence(chain) == [FAILURE]
            assert all(line.isprintable() for line in chain_lines(chain))
        for claim in ('"', "*", "NEAR(", "unicorn OR export OR dragon", "exp*", "'; DROP TABLE events; --"):
            assert not session.why(claim).supported
        for claim in (" ", "word " * 300):
            with pytest.raises(UsageProblem):
                session.why(claim)


async def test_the_claims_that_it_was_tuned_on_are_judged_as_labelled(tmp_path):
    judged = await judge(load("tuning-jobs"), tmp_path.resolve() / "case")
    assert len(judged) == 40
    assert [claim for claim, label, chain in judged if chain.supported is not label] == []


async def test_the_manual_gives_the_error_rates_on_the_held_out_claims(tmp_path):
    judged = await judge(load("held-out"), tmp_path.resolve() / "case")
    wrong = [label for _, label, chain in judged if chain.supported is not label]
    rates = " | ".join(f"{wrong.count(label)} of 20 ({wrong.count(label) / 20:.0%})" for label in (True, False))
    assert f"| {len(judged)} held out | {rates} |" in (Path(__file__).parents[3] / "docs" / "memory.md").read_text()


async def test_evidence_is_found_behind_many_long_results_with_the_same_words(workspace):
    scattered = "".join(f"{word}\n" + "other words here\n" * 250 for word in ("nightly", "export", "failed", "4812"))
    commit(workspace, {"long.txt": scattered})
    script = {"Begin": [[call("read_file", path="long.txt", limit=2000 + n) for n in range(15)], READ, "Done."]}
    assert evidence(await why(workspace, script, "the nightly export failed with 4812")) == [FAILURE]


async def test_a_wrong_number_is_no_evidence_and_the_nearest_line_is_shown(workspace):
    chain = await why(workspace, {"Begin": [READ, "Deploy 4813 broke the export."]}, "deploy 4813 broke the export")
    assert (chain.supported, evidence(chain), chain.unmatched) == (False, [], ("4813",))
    assert chain_lines(chain)[-4:] == [
        "Near it, but not enough:",
        "└─ read_log jobs.log → 2 lines",
        f"   │ {FAILURE}",
        "no evidence: it was asserted, and no call's result matches it. The nearest lines lack: 4813.",
    ]


@pytest.mark.parametrize("line", ["Notes cannot be edited.", "Notes have not yet been edited.", "Notes aren't edited."])
async def test_a_line_that_denies_the_claim_is_no_evidence(workspace, line):
    commit(workspace, {"policy.md": line})
    script = {"Begin": [call("read_file", path="policy.md"), "Done."]}
    assert not (await why(workspace, script, "notes are edited")).supported
    assert (await why(workspace, script, "notes are never edited")).supported


@pytest.mark.parametrize(
    ("outcomes", "supported"),
    [
        (["3 passed in 0.1s"], True),
        (["Ran 3 tests\n\nOK"], True),
        (["1 failed, 2 passed in 0.1s", "3 passed in 0.1s"], True),
        (["3 passed in 0.1s", "1 failed, 2 passed in 0.1s"], False),
        (["3 passed in 0.1s", "3 failed in 0.1s"], False),
        ([], False),
    ],
)
async def test_that_the_tests_pass_rests_on_their_last_run_and_never_on_their_code(workspace, outcomes, supported):
    code = "def test_login_success():\n    pass\n"
    commit(workspace, {"tests/test_a.py": code, "pytest": "head -n 1 outcomes | tr '~' '\\n'; sed -i.old 1d outcomes"})
    (workspace / "outcomes").write_text("".join(one.replace("\n", "~") + "\n" for one in outcomes))
    looks = [
        call("read_file", path="tests/test_a.py"),
        call("search_files", pattern="def test_"),
        call("run_command", command="cat tests/test_a.py"),
    ]
    steps = [*[call("run_command", command="cd . && sh pytest -q")] * len(outcomes), looks, "Done."]
    async with scripted_session(workspace, {"Begin": steps}, allow=["run_command"]) as session:
        await session.turn("Begin")
        assert [session.why(claim).supported for claim in ("All tests pass.", "2. The tests pass")] == [supported] * 2
        assert not session.why("The unit tests in tests/test_a.py pass").supported


async def test_the_output_of_the_users_own_command_is_evidence(workspace):
    async with scripted_session(workspace, {"Begin": ["The export failed."]}) as session:
        await session.shell("tail jobs.log")
        await session.turn("Begin")
        (found,) = session.why("the export failed").links[0].evidence
    assert (found.call, found.lines) == ("!tail jobs.log, run by the user", (FAILURE,))
