import pytest
from hypothesis import given, settings, strategies as st

from ivralo.actors import events as e
from ivralo.actors.policy.grants import ALL, narrow
from ivralo.actors.specialist import Specialist
from ivralo.runtime.errors import Refusal
from tests.support.scripted import all_results, call, last_result, open_instance, scripted_session

grant_sets = st.frozensets(st.sampled_from(sorted(ALL | {"mcp.files", "mcp.tickets"})))
specialists = st.builds(
    lambda grants, job: Specialist("any", "Any", "", grants, job & grants, 10, ""), grant_sets, grant_sets
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(grant_sets, st.lists(specialists, min_size=1, max_size=6))
def test_down_any_chain_grants_only_narrow_and_hold_no_git_write(opener, chain):
    for specialist in chain:
        try:
            held = narrow(specialist, opener)
        except Refusal as refusal:
            assert not specialist.job & opener - {"git.commit", "git.push"}
            assert all(grant in str(refusal) for grant in specialist.job)
            return
        assert held.grants == {grant for grant in specialist.grants if grant in opener and not grant.startswith("git.")}
        assert held.without == specialist.grants - held.grants
        assert held.grants & specialist.job or not specialist.job
        opener = held.grants


@settings(derandomize=True, deadline=None, database=None)
@given(grant_sets, grant_sets, grant_sets)
def test_only_an_account_read_can_be_lifted(grants, opener, lifted):
    held = narrow(Specialist("any", "Any", "", grants, frozenset(), 10, ""), opener, lifted)
    assert held.grants - opener <= lifted & {"github.read", "google.read"}


def grants_of(session, handle):
    return next(set(event.grants) for event in session.all(e.RunStarted) if event.handle == handle)


async def test_an_investigator_cannot_open_a_librarian_and_its_engineer_only_reads(workspace):
    script = {
        "Begin": [open_instance("Look"), "Done."],
        "Look": [[open_instance("Research", "librarian"), open_instance("Mend", "code-engineer")], all_results],
        "Mend": [call("edit_file", path="README.md", old="Jobs", new="Tasks"), "I could not."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert "Refused: no web.read" in session.report(1).answer
    assert not session.model.requests("Research")
    assert grants_of(session, 2) == {"code.read"}
    first = session.model.requests("Mend")[0]
    assert "without code.edit, code.run, git.commit" in first.said
    assert not {"edit_file", "write_file", "run_command", "run_python", "git_commit"} & set(first.tools)
    assert "edit_file README.md → refused: no code.edit" in session.report(2).text
    assert "\nWithout: code.edit, code.run, git.commit" in session.report(2).text
    assert not session.asked + session.all(e.WorktreeCut)


async def test_an_engineer_opens_neither_investigator_nor_librarian_and_never_commits(workspace):
    tries = [open_instance("Look"), open_instance("Research", "librarian"), call("git_commit", message="Mine")]
    script = {"Begin": [open_instance("Mend", "code-engineer"), "Done."], "Mend": [tries, all_results]}
    async with scripted_session(workspace, script, answers="y") as session:
        ended = await session.turn("Begin")
    assert [line.split(":")[1] for line in session.report(1).answer.splitlines()] == [
        " no ops.read",
        " no web.read",
        " no git.commit",
    ]
    assert len(ended.summary.ended) == 1


@pytest.mark.parametrize(("specialist", "grant"), [("secretary", "google.read"), ("github-clerk", "github.read")])
async def test_an_account_reader_needs_the_users_yes(workspace, specialist, grant):
    script = {"Begin": [open_instance("Check my account", specialist), last_result], "Check my account": ["Checked."]}
    async with scripted_session(workspace, script, allow=["run_instance"]) as session:
        ended = await session.turn("Begin")
        assert (ended.answer.startswith("Refused:"), ended.summary.ended) == (True, ())
    async with scripted_session(workspace, script, answers="n") as session:
        assert (await session.turn("Begin")).answer == "Refused: the user said no"
    async with scripted_session(workspace, script, answers="y") as session:
        assert f"\nLifted: {grant}" in (await session.turn("Begin")).answer
    (question,) = session.asked
    assert (question.detail, list(question.keys)) == ("Check my account", ["y", "n"])
    assert grant in grants_of(session, 1)
