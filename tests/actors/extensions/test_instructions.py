import pytest

from tests.support.extensions import found
from tests.support.repository import write_files
from tests.support.scripted import open_instance, scripted_session


@pytest.mark.parametrize(
    "files, instructions",
    [
        ({"AGENTS.md": "\ufeffUse tabs.\r\nTest.\r\n", "CLAUDE.md": "No."}, "Use tabs.\nTest."),
        ({"CLAUDE.md": "Use tabs."}, "Use tabs."),
        ({"AGENTS.md": "\n", ".claude/CLAUDE.md": "Use tabs."}, "Use tabs."),
        ({"agents.md": "Use tabs.", "jobs/CLAUDE.md": "Here, spaces."}, "Use tabs.\n\nHere, spaces."),
        ({"../AGENTS.md": "Above the repository.", "other/AGENTS.md": "Beside the workspace."}, ""),
    ],
)
def test_they_are_gathered_from_the_top_down_to_the_workspace(workspace, home, files, instructions):
    write_files(workspace, files)
    assert found(workspace / "jobs", home).instructions == instructions


@pytest.mark.parametrize("target", ["../private.txt", ".env", ".git/config"])
def test_a_link_cannot_bring_in_a_private_file(workspace, home, target):
    write_files(workspace, {"../private.txt": "Private.", ".env": "Private.", "docs/rules.md": "Use tabs."})
    (workspace / "AGENTS.md").symlink_to(target)
    (workspace / "CLAUDE.md").symlink_to("docs/rules.md")
    extensions = found(workspace, home)
    assert extensions.instructions == "Use tabs."
    assert "AGENTS.md was not loaded: it is a link" in extensions.complaints[0]


def test_a_long_file_is_cut_and_the_user_told(workspace, home):
    write_files(workspace, {"AGENTS.md": "Be brief.\n" * 10_000})
    extensions = found(workspace, home)
    assert len(extensions.instructions) < 33_000 and "is over 32,000 characters" in extensions.complaints[0]


async def test_every_agent_gets_them(workspace):
    write_files(workspace, {"AGENTS.md": "Use tabs."})
    async with scripted_session(workspace, {"Begin": [open_instance("Look"), "Done."], "Look": ["Seen."]}) as session:
        await session.turn("Begin")
    assert [seen.request.system.endswith("Use tabs.") for seen in session.model.seen] == [True] * 3
