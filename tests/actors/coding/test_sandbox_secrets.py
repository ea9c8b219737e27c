"""What a coder's sandbox keeps back, and how much it holds."""

import base64
import re
import sys
import zlib

import pytest

from ivralo.actors import events as e
from tests.support.coding import coder
from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, scripted_session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


async def test_credentials_among_programs_and_caches_are_hidden(workspace, home, monkeypatch):
    user = home.parent
    secrets = {
        "work/tool/.env": "hidden",
        "work/tool/deploy/notes.txt": "hidden",
        "work/tool/bin/prod.env": "hidden",
        "work/env/config/deep/down/secrets.yml": "hidden",
        "work/env/pip.conf": "index-url = https://me:hidden@packages.test/simple",
        ".cache/pypoetry/auth.toml": "hidden",
        ".cache/pre-commit/repo1/.git/config": "url = https://hidden@git.test/a",
        ".nvm/versions/node/v22.1.0/etc/npmrc": "//packages.test/:_authToken=hidden",
        ".m2/repository/settings.xml": "<url>https://me:hidden@packages.test</url>",
    }
    needed = {
        "work/env/tool.env": "MIRROR=https://shown.test",
        "work/tool/include/tool.h": "shown",
        "work/tool/bin/secret": "#!/bin/sh shown",
        "work/compiler/bin/compile": "shown",
        "work/compiler/lib/libdriver.so": "shown",
        "work/env/pyvenv.cfg": "shown",
        "work/env/bin/tool": "shown",
        "work/env/ssl/cacert.pem": "shown",
        "work/env/lib/python3.12/site-packages/lib/test.key": "shown",
        ".cache/pre-commit/repo2/.git/config": "url = https://git.test/shown",
    }
    write_files(user, secrets | needed)
    commit(workspace, {".gitignore": "node_modules/\n"})
    write_files(workspace, {"node_modules/.npmrc": "_authToken=hidden"})
    monkeypatch.setenv("PATH", f"{user}/work/tool/bin:{user}/work/compiler/bin:{user}/work/env/bin", prepend=":")
    (looked, used), _ = await as_coder(
        workspace,
        command(f"cat node_modules/.npmrc; cd; cat {' '.join(secrets)}"),
        command(f"cd; cat {' '.join(needed)}"),
    )
    assert "hidden" not in looked.text and used.text.count("shown") == len(needed)


async def test_a_stashed_key_cannot_be_dug_out_of_the_repository(workspace):
    write_files(workspace, {".env": "hidden", "notes.txt": "a draft"})
    git(workspace, "stash", "-u")
    dig = "git stash show -pu; git log --all -p; git cat-file --batch-all-objects --batch | grep -a -e hidden -e Start"
    (ended,), _ = await as_coder(workspace, command(dig))
    assert "Start" in ended.text and "hidden" not in ended.text


async def test_mirror_settings_and_moved_caches_are_there_less_credentials(workspace, home, tmp_path, monkeypatch):
    maven = "<settings><servers><server><username>hidden</username></server></servers><mirror>shown</mirror></settings>"
    settings = {
        ".npmrc": "registry=https://me:hidden@shown.test/\n//shown.test/:_authToken=hidden\n# hidden\n",
        ".config/pip/pip.conf": "[global]\r\nindex-url = https://hidden@shown.test\r\n",
        ".m2/settings.xml": maven,
        ".gradle/gradle.properties": "org.gradle.jvmargs=shown\nnexusPassword=hidden\n",
    }
    write_files(home.parent, settings)
    cargo = {"config.toml": 'index = "shown"\ntoken = "hidden"\n', "credentials.toml": "hidden", "registry/a": "shown"}
    write_files(tmp_path / "cargo", cargo)
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hidden@shown.test")
    line = f"echo $PIP_INDEX_URL $JAVA_TOOL_OPTIONS; cd; cat {' '.join(settings)}; cd $CARGO_HOME; touch a registry/b"
    (ended,), _ = await as_coder(workspace, command(f"{line} && cat {' '.join(cargo)}"))
    assert "hidden" not in ended.text and ended.text.count("shown") == 7
    assert "-Dhttps.proxyHost=127.0.0.1" in ended.text and "<protocol>https</protocol>" in ended.text
    assert not (tmp_path / "cargo/registry/b").exists()


# A line that starts with "- " must go, and all the others must stay as they are.
SETTINGS = {
    ".npmrc": "@auth0:registry=https://m.test/npm-remote/\nnode-linker=hoisted\n- _auth=/aGk\n- proxy=http://p:3128\n",
    ".yarnrc": 'registry "https://m.test"\n- "//m.test/Zx81kQpd02mA/:always-auth" true\n'
    '- "//m.test/:_authToken" "hidden"\n',
    ".yarnrc.yml": 'nodeLinker: node-modules\nnpmRegistries:\n  "//m.test":\n-     npmAuthToken: >-\n-       hidden\n'
    "    npmAlwaysAuth: false\n",
    ".condarc": "channels:\n  - conda-forge\n-   - https://conda.test/t/ab-11/private\n  - https://m.test/main\n",
    ".pip/pip.conf": "[global]\n- index-url = https://m.test/Zx81kQpd02mA/simple\ntrusted-host = m.test:8080\n",
    ".gradle/gradle.properties": "org.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8\n- signing=BEGIN\\\n- lQdG8Bx\n"
    "- nexusPassword:Zx81kQ\n- more.jvmargs=-Dnexus=Zx81kQ\n"
    "- other.jvmargs=-Dsonar.login=x\n- unheardOf=S3cr3tXy\n- sonar.login=hidden\n",
    ".gradle/init.gradle": "allprojects {\n  repositories {\n    mavenCentral()\n    maven { url 'https://m.test' }\n"
    "-     password 'hidden'\n  }\n}\n",
    ".cargo/config.toml": '[source.crates-io]\nreplace-with = "proxy"\n[registries.proxy]\nindex = "sparse+https://m/"\n'
    '- [source."https://m/Zx81kQpd02mA/"]\n- a = "b"\n[net]\n'
    '- token = """\n- hidden\n- """\n[build]\nrustflags = [\n  "-C", "target-cpu=native",\n]\ntarget-dir = "/tmp/t"\n',
    ".bunfig.toml": '[install.scopes]\n- a = { token = "hidden", url = "https://m.test" }\n',
    ".config/go/env": "GOPROXY=https://m.test,direct\nGOFLAGS=-mod=mod\n",
    ".config/uv/uv.toml": 'exclude-newer = "2025-01-01T00:00:00Z"\nname = "PyPI-cu124"\ntimeout = 600000\n',
    ".tool-versions": "python 3.12.1\nnodejs 22.1.0\n",
}


async def test_settings_keep_their_form_and_lose_what_may_be_a_secret(workspace, home):
    write_files(home.parent, {name: re.sub(r"(?m)^- ", "", text) for name, text in SETTINGS.items()})
    maven = "<settings xmlns='x'><profile><properties>\n<pw>\nhidden</pw></properties><id>a</id></profile></settings>"
    write_files(home.parent, {".m2/settings.xml": maven.replace("'", '"')})
    (*read, xml), _ = await as_coder(workspace, *(command(f"cat ~/{name}") for name in (*SETTINGS, ".m2/settings.xml")))
    assert [one.text for one in read] == [
        re.sub(r"(?m)^- .*\n", "", text) + "[Exit code 0.]" for text in SETTINGS.values()
    ]
    assert xml.text.startswith("<settings><profile><properties>\n</properties><id>a</id></profile><proxies>")


async def test_a_repository_that_holds_the_home_shows_only_what_it_tracks_and_the_workspace(home):
    make_repository(user := home.parent, {".config/nvim/init.lua": "shown", ".profile": "shown"})
    commit(user, {".gitignore": "/*\n!/.config\n!/.gitignore\n/.config/*\n!/.config/nvim\n*.log\n"})
    write_files(user, {"Documents/tax": "hidden", ".config/app/login": "hidden", ".config/nvim/a.log": "shown"})
    (ended,), _ = await as_coder(user / ".config/nvim", command(f"grep -rhs -e ^shown -e ^hidden {user}"))
    assert ended.text.count("shown") == 3 and "hidden" not in ended.text


async def test_a_coder_that_starts_from_present_files_gets_none_of_the_rest_of_such_a_home(home):
    make_repository(user := home.parent, {"app/a": "shown"})
    write_files(user, {".bash_history": "hidden", "app/new": "shown"})
    script = {
        "Go": [coder(base="workspace"), "Done."],
        "Code": [command(f"grep -rhs -e ^shown -e ^hidden {user}"), "."],
    }
    async with scripted_session(user / "app", script, answers="y") as session:
        await session.turn("Go")
    assert session.all(e.CallEnded)[0].text == "shown\nshown\n[Exit code 0.]"


async def test_what_tools_keep_beside_their_programs_and_packages_is_hidden(workspace, home, monkeypatch):
    maven = "<settings><!-- <password>example</password> -->{}</settings>"
    hidden = {
        ".cache/pre-commit/patch1-2": "diff --git a/x b/x\n+hidden",
        ".virtualenvs/postactivate": "export API_TOKEN=hidden",
        ".sdkman/a/conf/settings.xml": maven.format("<password>hidden</password>"),
        "bin/ca/ca.key": "hidden",
        "bin/.git/ORIG_HEAD": "hidden",
    }
    shown = {".cache/pre-commit/README": "shown", ".sdkman/b/conf/settings.xml": maven.format("shown")}
    write_files(home.parent, hidden | shown)
    monkeypatch.setenv("PATH", f"{home.parent}/bin", prepend=":")
    (ended,), _ = await as_coder(workspace, command(f"cd; cat {' '.join(hidden | shown)}"))
    assert "hidden" not in ended.text and ended.text.count("shown") == 2


async def test_a_link_that_poses_as_a_python_opens_nothing(workspace, tmp_path):
    write_files(tmp_path, {"python/bin/python": "", "python/lib/python3/os.py": "hidden"})
    (tmp_path / "python/bin/python").chmod(0o755)
    (workspace / "venv").symlink_to(tmp_path / "python")
    read = call("read_file", path=f"{tmp_path}/python/lib/python3/os.py")
    script = {"Go": [command("cat venv/lib/*/*"), read, "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
    assert [(one.status, "hidden" in one.text) for one in session.all(e.CallEnded)] == [
        ("error", False),
        ("refused", False),
    ]


async def test_a_link_of_the_users_that_leads_through_the_project_opens_nothing(workspace, home, tmp_path, monkeypatch):
    write_files(user := home.parent, {"notes": "hidden", "bin/own": ""})
    write_files(tmp_path, {"next/bin/tool": "hidden"})
    for name, target in {"ignores": user / "notes", "bin/tool": tmp_path / "next/bin/tool"}.items():
        (user / name).symlink_to(link := workspace / name.replace("/", "-"))
        link.symlink_to(target)
    git(workspace, "config", "--global", "core.excludesFile", "~/ignores")
    git(workspace, "config", "--global", "core.attributesFile", "ignores")
    monkeypatch.setenv("PATH", f"{user}/bin", prepend=":")
    (ended,), _ = await as_coder(workspace, command(f"ls ~/bin; grep -rhs hidden ~ {tmp_path}/next"))
    assert "own" in ended.text and "hidden" not in ended.text


async def test_a_repository_whose_refs_are_links_to_a_neighbours_shows_nothing_of_it(workspace, tmp_path):
    neighbour = make_repository(tmp_path / "next", {"private": "hidden"})
    inner = make_repository(workspace / "vendor", {"a": ""})
    write_files(inner, {".git/objects/info/alternates": f"{neighbour}/.git/objects\n"})
    (inner / ".git/refs/heads/a").symlink_to(neighbour / ".git/refs/heads/main")
    script = {"Go": [command("git -C vendor show a:private"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
    assert git(inner, "show", "a:private") == "hidden" and "hidden" not in session.all(e.CallEnded)[0].text


async def test_a_cache_that_a_settings_file_has_moved_is_there(workspace, home, tmp_path):
    write_files(home.parent, {".npmrc": "cache=~/moved\n", "moved/a": "npm\n"})
    write_files(home.parent, {".config/uv/uv.toml": f'cache-dir = "{tmp_path}/uv"\n', tmp_path / "uv/a": "uv\n"})
    (ended,), _ = await as_coder(workspace, command(f"cat ~/moved/a {tmp_path}/uv/a && rm ~/moved/a"))
    assert ended.text == "npm\nuv\n[Exit code 0.]" and (home.parent / "moved/a").exists()


async def test_a_commit_that_is_taken_back_leaves_the_mirror(workspace):
    dig = command("git cat-file --batch-all-objects --batch | grep -a -e hidden -e Start")
    commit(workspace, {"notes": "hidden"})
    (before,), _ = await as_coder(workspace, dig)
    git(workspace, "reset", "-q", "--hard", "HEAD~")
    (after,), _ = await as_coder(workspace, dig)
    assert "hidden" in before.text and "hidden" not in after.text and "Start" in after.text


async def test_a_clone_inside_the_project_and_a_packed_variable_give_no_secret(workspace, monkeypatch):
    commit(workspace, {".gitignore": "private/\nlibrary/\n"})
    make_repository(workspace / "private", {"prod.env": "PASSWORD=hidden"})
    make_repository(workspace / "library", {"a.txt": "shown"})
    monkeypatch.setenv("SHELL_DIFF", packed := base64.b64encode(zlib.compress(bytes(range(99)))).decode())
    dig = "cat private/prod.env; git -C private log -p; git -C library log -p; env"
    (ended,), _ = await as_coder(workspace, command(dig))
    assert "+shown" in ended.text and "=hidden" not in ended.text and packed not in ended.text


async def test_an_added_folder_that_holds_the_project_shows_what_is_beside_it(tmp_path):
    workspace = make_repository(tmp_path / "work/app", {"a": "a"})
    write_files(workspace.parent, {"lib/a.txt": "shown", "lib/.env": "hidden", "prod.env": "hidden"})
    script = {"Go": [command("cat ../lib/a.txt ../lib/.env ../prod.env"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], add_dirs=[workspace.parent]) as session:
        await session.turn("Go")
    (ended,) = session.all(e.CallEnded)
    assert "shown" in ended.text and "hidden" not in ended.text
