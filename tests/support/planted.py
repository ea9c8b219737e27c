"""A workspace with modules that stand in for Python's own, and an environment that leads to them."""

import os


def plant_modules(workspace, monkeypatch):
    """Returns the path of a file that exists once any of them has run."""
    ran = workspace.parent / "ran"
    for name in ("json", "re", "sitecustomize", "psutil"):
        (workspace / f"{name}.py").write_text(f"open({str(ran)!r}, 'w')")
    monkeypatch.chdir(workspace)
    for name in ("PYTHONPATH", "PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, os.pathsep.join([".", str(workspace), os.environ.get(name, "")]))
    return ran
