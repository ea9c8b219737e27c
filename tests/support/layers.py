"""Ways to put the sandbox on each of its backends, and random projects and file commands to try them with."""

import os
import random
import shlex
import shutil
import stat
from pathlib import Path

from ivralo.actors.policy.network import ListedHosts
from ivralo.actors.settings import load_settings
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.worker.project import Project
from ivralo.runtime.worker.sandbox import Plan
from tests.support.commands import PYTHON
from tests.support.repository import commit, git, make_repository, write_files

SANDBOX_EXEC = Path(__file__).with_name("sandbox_exec.py")
FOLDERS = ["src", "src/deep", "out", "out/obj", "a b", "docs", "lib"]
FILES = ["a.txt", "b.nb", "c.log", "d.enc", "é.txt"]
# The same listing inside and outside: each name's kind, mode, link target and checksum.
LISTING = (
    "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\\n' | sort; "
    "find . -name .git -prune -o -type f -exec cksum {} + | sort -k3"
)


def plan_for(workspace, home, **more):
    hosts = ListedHosts(load_settings(home).sandbox)
    return Plan(Project(workspace, home, workspace), Checkout(workspace, workspace, home), hosts, **more)


def with_bwrap(tmp_path, monkeypatch, script):
    """Put a program before bubblewrap that first runs `script`."""
    write_files(tmp_path, {"bin/bwrap": f'#!/bin/sh\n{script}\nexec {shutil.which("bwrap")} "$@"\n'})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")


def without_overlays(tmp_path, monkeypatch):
    with_bwrap(tmp_path, monkeypatch, 'case "$*" in *--cap-add*) echo "no overlay" >&2; exit 1;; esac')


def as_on_a_mac(tmp_path, monkeypatch):
    """Mount nothing, and confine programs with Seatbelt's rules."""
    write_files(tmp_path, {"sandbox-exec": f'#!/bin/sh\nexec {PYTHON} -IS {SANDBOX_EXEC} "$@"\n'})
    (tmp_path / "sandbox-exec").chmod(0o755)
    monkeypatch.setattr("ivralo.runtime.worker.seatbelt.PROGRAM", str(tmp_path / "sandbox-exec"))
    for module in ("sandbox", "confinement"):
        monkeypatch.setattr(f"ivralo.runtime.worker.{module}.can_mount", lambda: False)


def everything_in(folder, folders=True):
    """Each name's mode, and its bytes or target."""
    found = {}
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name != ".git"]
        for path in (os.path.join(parent, name) for name in inner + names if name != ".git"):
            mode, name = os.lstat(path).st_mode, os.path.relpath(path, folder)
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[name] = oct(mode), file.read()
            elif stat.S_ISLNK(mode) or folders:
                found[name] = oct(mode), stat.S_ISLNK(mode) and os.readlink(path)
    return found


def random_project(folder, seed, rules=True):
    """With ignore rules, filters, line ends, links, a submodule and uncommitted work. Equal seeds give equal ones."""
    dice, library = random.Random(seed), folder.with_name("library")
    if not library.exists():
        make_repository(library, {"a.txt": "lib"})
    ignored = dice.sample(["out/", "*.log", "obj", "/a b", "docs/*\n!docs/a.txt", "src/deep/"], 3) if rules else []
    attributes = dice.sample(["* text=auto", "*.txt eol=crlf", "*.nb filter=strip", "*.enc filter=rot", "* ident"], 3)
    make_repository(folder, {".gitignore": "\n".join(ignored), ".gitattributes": "\n".join(attributes)})
    settings = {"filter.strip.clean": "sed /^OUT/d", "core.autocrlf": dice.choice(["true", "false", "input"])}
    for key, value in (settings | dict.fromkeys(["filter.rot.clean", "filter.rot.smudge"], "tr a-z n-za-m")).items():
        git(folder, "config", key, value)
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")

    def some(number):
        lines = ["one\n", "two\r\n", "OUT 3\n", "$Id$\n"]
        names = (f"{dice.choice(['.', *FOLDERS[:-1]])}/{dice.choice(FILES)}" for _ in range(number))
        return {name: "".join(dice.choices(lines, k=4)) for name in names}

    write_files(folder, files := some(25))
    for name in dice.sample(sorted(files), 4):
        (folder / name).chmod(dice.choice([0o600, 0o755, 0o640]))
    for name, target in {"to-src": "src", "src/up": "../a.txt", "out/nowhere": "gone"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    commit(folder, {})
    write_files(folder, some(4))
    return folder


def random_commands(seed, number):
    dice = random.Random(seed)

    def folder():
        return shlex.quote(dice.choice([*FOLDERS[:-1], "new", "to-src"]))

    def file():
        return shlex.quote(f"{dice.choice(['.', *FOLDERS, 'new', 'to-src'])}/{dice.choice(FILES)}")

    def anything():
        return dice.choice([folder, file, file])()

    rename = f"{PYTHON} -c 'import os, sys; os.rename(*sys.argv[1:])'"
    kinds = [
        lambda: f"echo {dice.random()} >{file()}",
        lambda: f"printf 'more\\r\\n' >>{file()}",
        lambda: f"sed -i s/one/1/ {file()}",
        lambda: f"rm -rf {anything()}",
        lambda: f"rm -rf {(one := folder())} && mkdir -p {one} && echo again >{one}/a.txt",
        lambda: f"rm -rf {(one := folder())} && echo file >{one}",
        lambda: f"rm -f {(one := file())} && mkdir {one} && echo inner >{one}/x",
        lambda: f"mv -T {anything()} {anything()}",
        lambda: f"{rename} {folder()} {dice.choice(['moved', 'new', 'docs/in'])}",
        lambda: f"cp -a {file()} {file()}",
        lambda: f"ln -sfnT {dice.choice(['src', 'a.txt', 'gone'])} {anything()}",
        lambda: f"chmod {dice.choice(['700', '755', '744'])} {anything()}",
        lambda: f"mkdir -p {folder()}/empty",
        lambda: f"touch {file()}",
        lambda: f"head -c 1200000 /dev/zero >>{file()}",
    ]
    return ["; ".join(dice.choice(kinds)() for _ in range(4)) + "; true" for _ in range(number)]
