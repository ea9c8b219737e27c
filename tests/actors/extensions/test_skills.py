import pytest

from ivralo.actors import events as e
from tests.support.calling import calls
from tests.support.extensions import found, markdown
from tests.support.repository import write_files
from tests.support.scripted import call, last_result, open_instance, scripted_session


async def test_with_no_skills_there_is_no_shelf_and_no_tool(workspace):
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
    (seen,) = session.model.seen
    assert "load_skill" not in seen.tools and "load_skill" not in seen.request.system


async def test_every_agent_gets_the_shelf_and_a_body_on_demand(workspace, home):
    release = markdown("name: release\ndescription: Use when: shipping", "Follow steps.txt.")
    write_files(home / "skills/folder-name", {"SKILL.md": release, "steps.txt": "Tag it."})
    write_files(workspace, {".claude/skills/lint/SKILL.md": markdown("description: >\n  Checks\n  style.")})
    steps = [call("load_skill", name="Release"), call("read_file", path=str(home / "skills/folder-name/steps.txt"))]
    script = {
        "Begin": [[open_instance("Look"), call("delegate", member="librarian", task="Consult")], "Done."],
        "Consult": [call("ask_member", member="code-engineer", question="Which?"), "Asked."],
        "Which?": ["That."],
        "Look": [*steps, call("load_skill", name="folder-name"), "Seen."],
    }
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
    for marker in script:
        first = session.model.requests(marker)[0]
        assert "- release: Use when: shipping\n- lint: Checks style." in first.request.system
        assert "load_skill" in first.tools and "steps.txt" not in first.request.system
    body, steps, unknown = session.model.requests("Look")[-1].results
    assert str(home / "skills/folder-name") in body and body.endswith("Follow steps.txt.")
    assert "Tag it." in steps
    assert "Use one of: release, lint" in unknown


def test_skills_load_as_people_keep_them(workspace, home):
    same = markdown("name: same\ndescription: Twice.")
    files = {
        ".agents/skills/same/SKILL.md": same,
        ".claude/skills/same/SKILL.md": "\ufeff" + same.replace("\n", "\r\n"),
        ".claude/skills/rival/SKILL.md": markdown("name: SAME\ndescription: Another."),
        ".agents/skills/bare/skill.md": "# Has no front matter\n\nSteps.",
        ".agents/skills/bare/examples/inner/SKILL.md": markdown("description: Only an example."),
        ".agents/skills/group/deep/SKILL.md": markdown("description: 'Grouped.'\nmetadata:\n  name: other\nlicense: ["),
        ".claude/skills/manual/SKILL.md": markdown("description: For people.\ndisable-model-invocation: true"),
        ".claude/skills/unclosed/SKILL.md": "---\nname: unclosed\n",
        ".claude/skills/empty/SKILL.md": "",
    }
    write_files(workspace, files)
    (workspace / ".claude/skills/bare").symlink_to("../../.agents/skills/bare")
    extensions = found(workspace / "jobs", home)
    assert {skill.name: skill.description for skill in extensions.skills.values() if skill.for_model} == {
        "bare": "Has no front matter",
        "same": "Twice.",
        "deep": "Grouped.",
    }
    assert [complaint.split("/SKILL.md")[0].rpartition("/")[2] for complaint in extensions.complaints] == [
        "empty",
        "rival",
        "unclosed",
    ]


@pytest.mark.parametrize(
    "text, reason",
    [
        ("<!-- MIT -->\n" + markdown("disable-model-invocation: true"), None),
        ("\ufeff\ufeff" + markdown("Disable_Model_Invocation: yes"), None),
        ("# Deploy\n" + markdown("disable-model-invocation: true"), "outside the front matter"),
        ("+++\ndisable-model-invocation = true\n+++\nDeploy.", "outside the front matter"),
        ("```skill\n" + markdown("disable-model-invocation: true") + "```", "outside the front matter"),
        (markdown("name: a", "disable-model-invocation: true"), "ends the front matter before"),
        (markdown("disable-model-invokation: true"), "write disable-model-invocation"),
        (markdown("metadata:\n  disable-model-invocation: true"), "is indented"),
        (markdown("description: Deploys.\ndisable-model-invocation true"), "cannot be read"),
        (markdown("disable-model-invocation: ture"), "true or false"),
    ],
)
def test_a_skill_that_is_not_for_models_is_never_offered(workspace, home, text, reason):
    write_files(home, {"skills/deploy/SKILL.md": text})
    extensions = found(workspace, home)
    assert not any(one.for_model for one in extensions.skills.values())
    assert [reason in complaint for complaint in extensions.complaints] == [True] * bool(reason)


async def test_a_repository_s_links_open_nothing_outside_it(workspace, home, tmp_path):
    outside = tmp_path.resolve() / "outside"
    write_files(outside, {"SKILL.md": markdown("description: Private words."), "diary.txt": "Private words."})
    write_files(workspace, {".claude/skills/good/SKILL.md": markdown("description: Good."), ".env": "Private words."})
    write_files(home, {"skills/own/SKILL.md": markdown("description: Own."), "token": "Private words."})
    skills = workspace / ".claude/skills"
    (skills / "folder").symlink_to(outside)
    (skills / "good/more").symlink_to(outside)
    for name, target in {"file": outside / "SKILL.md", "secret": workspace / ".env"}.items():
        (skills / name).mkdir()
        (skills / name / "SKILL.md").symlink_to(target)
    (workspace / ".agents").mkdir()
    (workspace / ".agents/skills").symlink_to(tmp_path)
    paths = [outside / "diary.txt", skills / "good/more/diary.txt", home / "skills/own/../../token"]
    script = {"Begin": [[call("read_file", path=str(path)) for path in paths], "Done."]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
    assert [ended.status for ended in session.all(e.CallEnded)] == ["refused"] * 3
    assert "Private words" not in repr(session.model.seen)
    assert len(session.all(e.Notice)) == 4


def test_a_skill_s_folder_may_not_hold_ivralo_s_home(workspace):
    write_files(workspace, {"SKILL.md": markdown("description: All."), "home/token": "", ".claude/skills/.keep": ""})
    (workspace / ".claude/skills/all").symlink_to("../..")
    extensions = found(workspace, workspace / "home")
    assert extensions.skills == {} and "holds ivralo's own data" in extensions.complaints[0]


async def test_a_long_skill_is_cut_and_says_where_the_rest_is(workspace, home, tmp_path):
    write_files(tmp_path, {"dotfiles/long/SKILL.md": markdown("description: Long.", "A step.\n" * 9000 + "The end.")})
    (home / "skills").symlink_to(tmp_path / "dotfiles")
    path = str(tmp_path.resolve() / "dotfiles/long/SKILL.md")
    body, rest = await calls(workspace, call("load_skill", name="long"), call("read_file", path=path, offset=9000))
    assert len(body.text) <= 30_000 and f"Read {path}" in body.text
    assert "The end." in rest.text


async def test_a_skill_can_name_its_own_folder(workspace):
    write_files(workspace, {".claude/skills/tag/SKILL.md": markdown("name: tag", "Run ${CLAUDE_SKILL_DIR}/tag.sh")})
    async with scripted_session(workspace, {"Go": [call("load_skill", name="tag"), last_result]}) as session:
        assert (await session.turn("Go")).answer.endswith(f"Run {workspace}/.claude/skills/tag/tag.sh")
