import os
from pathlib import Path

import pytest

from tests.support.outside import described, github, google, site  # noqa: F401
from tests.support.repository import make_repository

KEPT_VARIABLES = ("PATH", "TMPDIR", "PYTEST_", "HF_HUB_", "SSL_CERT_", "PIP_", "REQUESTS_CA_BUNDLE", "IVRALO_TEST_")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item):
    """Fail a test during which any ivralo process met an internal error. Each such error writes a traceback file."""
    result = yield
    if "home" in item.funcargs and not item.get_closest_marker("internal_error"):
        homes = {item.funcargs["home"], Path(os.environ.get("IVRALO_HOME") or item.funcargs["home"])}
        if files := sorted(file for home in homes for file in home.glob("logs/error-*.log")):
            advice = "If the test provokes it on purpose, mark it with @pytest.mark.internal_error."
            pytest.fail("\n".join([f"An internal error occurred. {advice}", *map(Path.read_text, files)]), False)
    return result


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """ivralo's home, in an environment with none of the developer's keys, proxies or git settings."""
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    user = tmp_path_factory.mktemp("user").resolve()
    (user / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
    (user / "ivralo").mkdir(mode=0o700)
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("IVRALO_HOME", str(user / "ivralo"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    return user / "ivralo"


@pytest.fixture
def workspace(tmp_path, home):
    """A repository with one commit."""
    files = {"README.md": "# Jobs\n", "jobs/nightly.py": "def last(rows):\n    return rows[len(rows)]\n"}
    return make_repository(tmp_path.resolve() / "workspace", files)
