import pytest

from tests.support.extensions import found, markdown
from tests.support.repository import write_files
from tests.support.scripted import call, open_instance, scripted_session


def texts(workspace, home):
    return "\n\n".join(one.text for one in found(workspace, home).instructions)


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
    assert texts(workspace / "jobs", home) == instructions


@pytest.mark.parametrize("target", ["../private.txt", ".env", ".git/config"])
def test_a_link_cannot_bring_in_a_private_file(workspace, home, target):
    write_files(workspace, {"../private.txt": "Private.", ".env": "Private.", "docs/rules.md": "Use tabs."})
    (workspace / "AGENTS.md").symlink_to(target)
    (workspace / "CLAUDE.md").symlink_to("docs/rules.md")
    extensions = found(workspace, home)
    assert extensions.instructions[0].text == "Use tabs."
    assert "AGENTS.md was not loaded: it is a link" in extensions.complaints[0]


def test_a_long_file_is_cut_and_the_user_told(workspace, home):
    write_files(workspace, {"AGENTS.md": "Be brief.\n" * 10_000})
    extensions = found(workspace, home)
    assert len(extensions.instructions[0].text) < 33_000 and "is over 32,000 characters" in extensions.complaints[0]


async def test_every_agent_gets_them(workspace):
    write_files(workspace, {"AGENTS.md": "Use tabs."})
    async with scripted_session(workspace, {"Begin": [open_instance("Look"), "Done."], "Look": ["Seen."]}) as session:
        await session.turn("Begin")
    assert [seen.request.system.endswith("Use tabs.") for seen in session.model.seen] == [True] * 3


async def test_the_users_own_instructions_apply_everywhere(workspace, home):
    write_files(home.parent, {".claude/CLAUDE.md": "Borrowed. @~/more.md", "more.md": "Imported."})
    assert "Imported." in texts(workspace, home)
    write_files(home, {"AGENTS.md": "Own."})
    async with scripted_session(workspace, {"Go": ["Done."]}) as session:
        await session.turn("Go")
    assert session.model.seen[0].request.system.endswith("The user's instructions:\nOwn.")


def test_imports_stay_inside_and_reach_no_secret_and_end(workspace, home):
    names = "@docs/a.md, `@code.md` @../out.md @.env @key @link @.git/config @types/node me@docs/b.md"
    files = {"AGENTS.md": names, "docs/a.md": "A @b.md @../AGENTS.md", "docs/b.md": "B @a.md"}
    write_files(workspace, files | dict.fromkeys(["code.md", "../out.md", ".env"], "hunter2"))
    write_files(workspace, {"key": "-----BEGIN PRIVATE KEY-----\nhunter2"})
    (workspace / "link").symlink_to("../out.md")
    assert texts(workspace, home) == f"{names}\n\n--- docs/a.md ---\n{files['docs/a.md']}\n\n--- docs/b.md ---\nB @a.md"
    assert len(found(workspace, home).complaints) == 4


def test_imports_are_bounded(workspace, home):
    write_files(
        workspace, {f"{n}.md": "x" * 20_000 for n in range(9)} | {"AGENTS.md": " ".join(f"@{n}.md" for n in range(9))}
    )
    assert 60_000 < len(texts(workspace, home)) < 65_000


async def test_a_folders_instructions_reach_each_agent_once_even_across_a_resume(workspace):
    files = {"web/AGENTS.md": "Outer.", "web/src/CLAUDE.md": "Inner.", "web/node_modules/x/AGENTS.md": "Stranger."}
    write_files(workspace, files | {"web/src/a": "a", "web/node_modules/x/a": "a", "api/AGENTS.md": "Other."})
    reads = [call("read_file", path=path) for path in ("web/src/a", "web/node_modules/x/a")]
    script = {"Go": [*reads, open_instance("Look", paths=["web/src/a"]), "Done."], "Look": ["Seen."]}
    for resume in None, "latest":
        async with scripted_session(workspace, script, resume=resume) as session:
            await session.turn("Go")
    for said in session.model.seen[-1].said, session.model.requests("Look")[0].said:
        assert [said.count(text) for text in ("Outer.", "Inner.", "Stranger.", "Other.")] == [1, 1, 0, 0]


def test_the_users_files_for_other_agents_have_only_a_repositorys_powers(workspace, home):
    files = {"mail": "name: 'QA: C# · Lead'\ngrants: google.read, code.read", "code-engineer": "tools: Read"}
    write_files(home.parent, {f".claude/agents/{name}.md": markdown(front) for name, front in files.items()})
    specialists = found(workspace, home).specialists
    assert specialists["QA C# Lead"].grants == {"code.read"} and "code.edit" in specialists["code-engineer"].grants
