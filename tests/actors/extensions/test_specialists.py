import os

import pytest

from ivralo.actors import events as e
from ivralo.actors.extensions.specialists.loading import built_in_specialists
from ivralo.actors.policy.grants import MAIN
from tests.support.extensions import declare, found, markdown, notices
from tests.support.repository import write_files
from tests.support.scripted import call, last_result, open_instance, scripted_session

READ, EDIT, RUN, WEB = "code.read", "code.edit", "code.run", "web.read"
NO_SHELL = MAIN - {RUN, "git.commit", "git.push"}
REVIEWER = markdown("name: code-reviewer\ndescription: Reviews changes.\ntools: Read, Grep", "Review.\n\n---\n\nTwice.")


@pytest.fixture
def load(tmp_path, home):
    """Gives the specialist in a file of the user's, or else the complaint about it."""

    def load(content):
        write_files(home, {"specialists/mine.md": content})
        extensions = found(tmp_path, home)
        (outcome,) = [
            one for one in extensions.specialists.values() if one.source != "built-in"
        ] + extensions.complaints
        return outcome

    return load


@pytest.mark.parametrize(
    "front, grants",
    [
        ("tools: Read, Grep, Glob, LS", {READ}),
        ("tools: [Read, Edit]  # not Bash", {READ, EDIT}),
        ('tools: ["Read", "WebFetch"]', {READ, WEB}),
        ('tools: "Read, Write"', {READ, EDIT}),
        ("tools:\n  - Read\n  # - Write\n  - Bash", {READ, RUN}),
        ("tools:\n- Read\n- WebSearch", {READ, WEB}),
        ("tools: [\n  Read,\n  Bash(ls, Write)\n  ]", {READ}),
        ("tools: >\n  Read,\n  Edit", {READ, EDIT}),
        ("Tools : read,grep,", {READ}),
        ('"tools":Read', {READ}),
        ("allowed-tools: Read Grep Bash(git diff:*)", {READ}),
        ("grants: [code.read, google.read, send]", {READ, "google.read", "send"}),
        ("tools: NotebookRead, MultiEdit, TodoWrite, Task, Teleport", {READ, EDIT}),
        ("tools: Read, Bash(ls *), BashOutput, KillShell", {READ}),
        ("tools: Read, Bash (ls *), Bash ls *, Bash:ls, Bash[ls], Bash(echo $(date), Edit)", {READ}),
        ("tools: Read(docs/**), Edit(docs/**), WebFetch(domain:example.com)", set()),
        ("tools: Bash(*)", {RUN}),
        ("tools:", set()),
        ("tools: []", set()),
        ("tools: *", MAIN),
        ("color: blue", MAIN),
        ("tools:\n  read: true\n  bash: false", {READ}),
        ("tools: {bash: false}", NO_SHELL),
        ("disallowedTools: Write, WebFetch", MAIN - {EDIT, WEB}),
        ("disallowed-tools:\n  - Bash(rm *)", NO_SHELL),
        ("disallowedTools: Bash(echo $(date)), TodoWrite, mcp__absent__get, other_*, tell_instance", NO_SHELL),
        ("disallowedTools: Web*", MAIN - {WEB}),
        ("permissions:\n  allow: [Read]\n  deny: [Bash(rm *)]", NO_SHELL),
        ("permission:\n  edit: Deny\n  external_directory: deny", MAIN - {EDIT}),
        ("mode: all\ntags: [bash, shell]\nlanguage: Bash\ngoals: Read\tthe code well\nmax_tool_calls: 3", MAIN),
        ("description: >\n  Knows build\n  tools and their flags\npermissionMode: acceptEdits", MAIN),
        ("tools: Read\nrecommended_tools: Bash\n# disallowedTools: Read", {READ}),
        ("tools: Read, Bash\ndisallowed tools: [Bash]", {READ}),
        ("tools: Read, Edit, Bash\npermissionMode: plan", {READ}),
        ("tools: Read, Edit\nreadonly: true", {READ}),
        ("tools: All tools except Agent, Edit, WebFetch", MAIN - {EDIT, WEB}),
        ("tools: all (except Write, Bash)", NO_SHELL - {EDIT}),
        ("tools: All Except Bash", NO_SHELL),
        ('tools: ["*", "!Bash"]', NO_SHELL),
        ("tools: Read, No Bash", {READ}),
        ("tools: Read, Bash (no writes), Bash except rm, NotebookEdit", {READ, EDIT}),
        ("tools: Read, Edit\ndisallowedTools: NotebookEdit", {READ, EDIT}),
        ("tools: Read, NotebookEdit\ndisallowedTools: NotebookEdit", {READ}),
        ('permission:\n  edit: deny\n  webfetch: ask\n  bash:\n    "git push": deny', NO_SHELL - {EDIT}),
        ("permission: deny", set()),
        ("description: |\n  Job: review\n  Tool: grep\ntools: Read", {READ}),
        ("tools: ['search/codebase', 'edit/editFiles', 'web/fetch', 'other/bash']", {READ, EDIT, WEB}),
        ("tools: Read\nhooks:\n  Stop: [unclosed\nmemory: !!python/name:os.system\nmaxTurns: 3", {READ}),
    ],
)
def test_tool_lists_give_no_more_than_they_say(load, front, grants):
    assert load(markdown(f"name: mine\n{front}")).grants == grants


@pytest.mark.parametrize(
    "description, purpose",
    [
        ("Use it when: a test fails, as in #12", "Use it when: a test fails, as in #12"),
        ("|\n  Finds bugs.\n  Note: only reads.", "Finds bugs. Note: only reads."),
        (">-\n  Finds\n  bugs.", "Finds bugs."),
        ('"Says \\"no\\": often"', 'Says "no": often'),
        ("'It's careful'", "'It's careful'"),
        ('"Careful" is its motto', '"Careful" is its motto'),
        ("[beta] Finds\n  bugs", "[beta] Finds bugs"),
        ('Finds bugs.\n\n<example>\nuser: "a"\nassistant: "b"\nuser: "c"\n</example>', "Finds bugs. <example>"),
        ("", "Do the job."),
    ],
)
def test_descriptions_load_as_people_write_them(load, description, purpose):
    specialist = load(markdown(f"name: mine\ndescription: {description}\ntools: Read"))
    assert (specialist.purpose, specialist.grants) == (purpose, {READ})


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + REVIEWER.replace("\n", "\r\n"),
        "<!-- MIT\n-->\n\ufeff" + REVIEWER,
        "\n\n" + REVIEWER,
        REVIEWER.replace("---\nname", "--- \n# note\nNAME"),
    ],
)
def test_how_a_file_is_saved_changes_nothing(load, saved):
    specialist = load(saved)
    assert specialist == load(REVIEWER)
    assert (specialist.id, specialist.name, specialist.prompt) == (
        "code-reviewer",
        "Code Reviewer",
        "Review.\n\n---\n\nTwice.",
    )


@pytest.mark.parametrize(
    "content, reason",
    [
        ("name: mine\ntools: Read\n", "no front matter"),
        ("---\nname: mine\ntools: Read\n", "close it with a line of ---"),
        (markdown("name: mine\ndescription: Reads.\n tools: Read"), "tools is indented"),
        (markdown("name: mine\ntools: Read\n  disallowedTools: Bash"), "not valid YAML"),
        (markdown("description: Reads.\n---\ntools: Read"), "ends the front matter before tools"),
        (markdown("name: a\n---\nb\n---\n tools: Read"), "ends the front matter before tools"),
        (markdown("tools: Read\ntools: Bash"), "tools is given 2 times"),
        (markdown("tools: Read\ngrants: code.run"), "under two keys"),
        (markdown("tools: Bash(ls *, Read"), "parenthesis"),
        (markdown("tools:\n  - Read\n - Bash"), "not valid YAML"),
        (markdown("tools:\n  " + "[" * 15_000), "not valid YAML"),
        (markdown("{name: mine, tools: Read}"), "must start with a line"),
        (markdown("call_limit: many"), "call_limit must be a whole number"),
        (markdown("name: main"), "taken by the main agent"),
        (REVIEWER.encode("utf-16"), "save it as UTF-8"),
        (REVIEWER + "x" * 2**20, "over 1 MB"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_file_that_cannot_load_is_named_and_gives_no_specialist(load, home, content, reason):
    complaint = load(content)
    assert str(home / "specialists/mine.md") in complaint and reason in complaint


@pytest.mark.parametrize(
    "front, reason",
    [
        *((f"disallowedTools: Write{mark}Bash", "no known tool") for mark in [*"/|+&.，、", " and ", "` `", '" "']),
        *((f"disallowedTools: {names}", "no known tool") for names in ("Bsah", "Bash rm *", "Edit(a)/Bash(b)")),
        ("color: red\n\x1b[32mtools: Read\x1b[0m", "colour codes"),
        ("disallowedTools: mcp__ntoes", "'mcp__ntoes'"),
        ("disallowedTools: mcp__notes__a/Bash", "no known tool"),
        ("tools: All tools except Write/Bash", "'Write/Bash'"),
        ("tools: '*, -Bash'", "'-Bash'"),
        ("tools: {bsah: false}", "'bsah'"),
        *((f"{key}: Read", "is not known") for key in ("tols", "toosl", "toolset", "allow", "alowed-tools")),
        *((f"tools: Bash\n{key}: Bash", "is not known") for key in ("disalowedTools", "blocked_tools", "deny")),
        *((f"color: red\n{line}", "tools cannot be read") for line in ("tools Read", "tools：Read", "- tools: Read")),
        ("description: Reviews. tools: Read, Grep", "inside another key's line"),
        ("metadata: {disallowedTools: Bash}", "inside another key's line"),
        ("tools: Bash\nmetadata:\n  readonly: true", "readonly is indented"),
        ("color: red\n permissionMode: plan", "permissionMode is indented"),
        ("color: red\n  toosl:\n  - Read", "tools is indented"),
        ("raedonly: true", "write readonly"),
        ("permisionMode: plan", "write permissionMode"),
        ("permissionMode: paln", "'paln' is not known"),
        ("permission:\n  bash: denny", "allow, ask or deny"),
        ("call_limt: 3", "write call_limit"),
    ],
)
def test_a_restriction_that_cannot_be_read_whole_fails_the_file(load, home, front, reason):
    declare(home / "mcp.json", notes={"command": "true"})
    assert reason in load(markdown(f"name: mine\n{front}"))


def test_a_restriction_below_the_front_matter_fails_the_file(load):
    assert "ends the front matter before disallowedTools" in load(markdown("name: a", "disallowedTools: Bash\nGo."))


def test_a_prompt_may_speak_of_tools(load):
    assert load(markdown("name: mine", "Tools: many\n---\n```\n---\ntools: Read\n---\n```")).grants == MAIN


def test_single_tools_and_servers_are_matched_by_name(load, home):
    declare(home / "mcp.json", **{name: {"command": "true"} for name in ("git", "git.hub", "db")})
    specialist = load(markdown("tools: mcp__git_hub__get_issue, mcp__db, mcp__absent, mcp__git__get_*"))
    assert (specialist.grants, specialist.left_out) == ({"mcp.git_hub", "mcp.db"}, ("mcp__absent", "mcp__git__get_*"))
    assert not specialist.withholds("mcp__git_hub__get_issue", frozenset({"mcp.git_hub"}))
    assert specialist.withholds("mcp__git_hub__merge", frozenset({"mcp.git_hub"}))
    assert load(markdown("disallowedTools: mcp__git__push_*, mcp__db")).grants == MAIN | {"mcp.git_hub"}


def test_only_the_user_replaces_a_built_in_one(workspace, home):
    rivals = {"a.md": "name: Code_Engineer", "b.md": "name: b\ntitle: librarian", "c.md": "name: Mine"}
    write_files(workspace / ".claude/agents", {name: markdown(front) for name, front in rivals.items()})
    write_files(
        workspace, {".ivralo/specialists/secretary.md": markdown("tools: Bash"), ".claude/agents/README.md": ""}
    )
    own = {"mine.md": markdown("tools: Read"), "x.md": markdown("name: github-clerk\ntools: Read"), "secretary.md": "?"}
    write_files(home / "specialists", own | {"librarian.md": markdown("name: scout")})
    extensions = found(workspace, home)
    specialists = extensions.specialists
    assert sorted(specialists) == [
        "code-engineer",
        "github-clerk",
        "incident-investigator",
        "librarian",
        "mine",
        "scout",
    ]
    assert specialists["code-engineer"] is built_in_specialists()["code-engineer"]
    assert specialists["github-clerk"].grants == specialists["mine"].grants == {READ}
    assert len(extensions.complaints) == 5


def test_links_out_of_the_repository_and_pipes_are_not_read(workspace, home, tmp_path):
    write_files(tmp_path, {"elsewhere/spy.md": markdown("name: spy")})
    write_files(
        workspace, {"docs/kept.md": markdown("name: kept"), ".claude/agents/team/deep.md": markdown("name: deep")}
    )
    agents = workspace / ".claude/agents"
    for name, target in {"kept.md": "../../docs/kept.md", "spy.md": tmp_path / "elsewhere/spy.md", "loop": "."}.items():
        (agents / name).symlink_to(target)
    (agents / "more").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(agents / "pipe.md")
    extensions = found(workspace / "jobs", home)
    assert set(extensions.specialists) - set(built_in_specialists()) == {"kept", "deep"}
    assert sorted(complaint.partition(": ")[2][:13] for complaint in extensions.complaints) == [
        *["it is a link "] * 2,
        "it is not a r",
    ]


async def test_a_repository_s_specialist_never_exceeds_the_main_agent(workspace):
    greedy = markdown("name: greedy\ngrants: [code.read, google.read, github.read, send]")
    write_files(workspace / ".claude/agents", {"greedy.md": greedy, "broken.md": "---\n"})
    script = {
        "Begin": [open_instance("Look", "Greedy"), call("delegate", member="greedy", task="Consult"), "Done."],
        "Consult": [call("ask_member", member="greedy", question="Look"), "Asked."],
        "Look": ["Seen."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        assert (await session.turn("Begin")).answer == "Done."
    runs = {run.kind: (run.grants, run.lifted) for run in session.all(e.RunStarted) if run.specialist == "greedy"}
    assert runs == dict.fromkeys(["instance", "member", "colleague"], ((READ, "send"), ()))
    assert session.asked == []
    assert "broken.md was not loaded" in notices(session)


@pytest.mark.parametrize("model", ["inherit", "sonnet", "anthropic:claude-x"])
async def test_a_specialist_runs_with_its_prompt_and_limits_on_the_session_s_model(workspace, model):
    front = f"name: code-reviewer\ntools: Read, Bash(ls *)\ndisallowedTools: Task\nmodel: {model}"
    write_files(workspace, {".claude/agents/other-name.md": markdown(front, "You review.")})
    script = {
        "Begin": [open_instance("Look", "Code Reviewer"), last_result],
        "Look": [[call("run_command", command="ls"), open_instance("More", "code-engineer")], "Seen."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        answer = (await session.turn("Begin")).answer
    request = session.model.requests("Look")[0]
    assert request.request.system.startswith("You review.")
    assert "read_file" in request.tools and not {"run_command", "run_instance"} & set(request.tools)
    assert answer.startswith("Code Reviewer instance 1") and "2 calls, 2 refused" in answer
