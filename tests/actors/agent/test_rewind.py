"""Going back to just before an earlier turn."""

from ivralo.actors import events as e
from ivralo.actors.session.overview import changes_of, window_of
from tests.support.coding import coder, files_of, write
from tests.support.commands import command
from tests.support.scripted import call, hang, open_instance, scripted_session

SCRIPT = {
    "First": [write("a", "one\n"), "Made a."],
    "Second": [coder(), command("echo two >a"), "Later answer."],
    "Code": [write("b", "later\n"), "Done."],
    "Third": [open_instance("Wait", wait=False), call("web_fetch", url="http://127.0.0.1:1"), "Later answer."],
    "Wait": [hang],
    "Again": ["Done."],
}


async def test_the_copy_has_nothing_of_the_later_turns_and_the_old_session_stays(workspace, home):
    (home / "config.toml").write_text('[web]\nallow_hosts = ["127.0.0.1"]')
    start = files_of(workspace)
    async with scripted_session(workspace, SCRIPT, answers="y") as old:
        await old.turn("First")
        before = files_of(workspace)
        await old.turn("Second")
        await old.turn("Third")
        assert "+later" in (diff := await changes_of(old.session)) and "+two" in diff and "one" not in diff
        copy, _ = await old.rewind(2, True)
        assert files_of(workspace) == before and not old.instances()
    async with scripted_session(workspace, SCRIPT, resume=copy, answers="y") as new:
        await new.turn("Again")
        assert not new.main.record.taint
        await new.undo()
    assert new.model.seen[0].said == "First\nAgain" and "ater" not in str(new.model.seen[0].request.messages)
    assert files_of(workspace) == start
    async with scripted_session(workspace, SCRIPT, resume=old.id) as again:
        await again.turn("Again")
    assert "Third" in (said := again.model.seen[0].said) and 'took back every turn from "Second" on' in said
    assert again.main.record.taint == {"web"}


async def test_it_asks_before_it_overwrites_a_later_edit_and_may_keep_the_files(workspace):
    async with scripted_session(workspace, SCRIPT, allow=["edit_file"], answers="n") as session:
        await session.turn("Again")
        await session.turn("First")
        copy, told = await session.rewind(2, False)
        assert not told and "Files may have changed" in session.world.archive.events(copy, e.Noted)[0].text
        (workspace / "a").write_text("mine")
        assert "Left as they are" in (await session.rewind(1, True))[1]
    assert [one.kind for one in session.asked] == ["undo"] and (workspace / "a").read_text() == "mine"


async def test_the_parts_of_the_window_add_up(workspace):
    async with scripted_session(workspace, {"Go": [call("read_file", path="README.md"), "Done."]}) as session:
        await session.turn("Go")
        window = await window_of(session.session)
    assert {"tools", "system prompt"} <= window.parts.keys() and "results of read_file" in window.parts
    assert abs(sum(window.parts.values()) - window.used) <= len(window.parts)


async def test_plan_mode_and_what_was_undone_carry_over(workspace):
    async with scripted_session(workspace, SCRIPT, allow=["edit_file"]) as session:
        await session.turn("First")
        session.set_planning(True)
        await session.turn("Again")
        await session.undo()
        copy, told = await session.rewind(2, True)
    async with scripted_session(workspace, SCRIPT, resume=copy) as new:
        await new.turn("Again")
        assert new.planning and not await changes_of(new.session)
    assert "taken back, in a" in told and "Files may have changed" in new.model.seen[0].said
