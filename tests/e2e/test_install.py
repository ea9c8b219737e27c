"""The package as users get it. Its dependencies are borrowed from this environment, so that nothing is downloaded."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.repository import git, make_repository
from tests.support.scripted import call, last_result, open_instance
from tests.support.server import serve

PROJECT = Path(__file__).parents[2]
FOLDERS = ("actors", "runtime", "ui")


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True, input="").stdout


@pytest.fixture
def clone(tmp_path):
    for name in (*FOLDERS, "ivralo"):
        shutil.copytree(PROJECT / name, tmp_path / "clone" / name, True, shutil.ignore_patterns("__pycache__", ".*"))
    files = {name: (PROJECT / name).read_bytes() for name in ("pyproject.toml", "README.md", "LICENSE")}
    return make_repository(tmp_path / "clone", files)


def install_and_ask(requirement, tmp_path, workspace):
    folder = tmp_path / "venv"
    venv.create(folder, symlinks=True)
    # A path in a .pth file brings the packages there, but not the .pth file of the editable install among them.
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, options = folder / "bin/python", ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", "--no-compile", *options, requirement, cwd=workspace)
    script = {"Begin": [open_instance("Look"), last_result], "Look": [call("read_file", path="README.md"), last_result]}
    with serve(script):
        assert "# Jobs" in run(folder / "bin/ivralo", "ask", "Begin", cwd=workspace)
    probe = f"import importlib.util as u, ivralo.ui; print(ivralo.ui.__file__, list(map(u.find_spec, {FOLDERS})))"
    assert run(python, "-c", probe, cwd=workspace) == f"{packages}/ivralo/ui/__init__.py [None, None, None]\n"


def test_a_wheel_built_from_the_source_archive_holds_the_whole_tree_and_works(clone, tmp_path, workspace):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", clone, cwd=workspace)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    tree = {f"ivralo/{name}" for name in git(clone, "ls-files", *FOLDERS).splitlines()}
    assert packed == tree | {"ivralo/__init__.py", "ivralo/py.typed"}
    install_and_ask(wheel, tmp_path, workspace)


def test_an_install_from_a_git_address_works(clone, tmp_path, workspace):
    install_and_ask(f"git+{clone.as_uri()}", tmp_path, workspace)
