import os

import pytest

from tests.support.outside import described, github, google, site  # noqa: F401
from tests.support.repository import make_repository

KEPT_VARIABLES = ("PATH", "TMPDIR", "PYTEST_", "HF_HUB_", "SSL_CERT_", "PIP_", "REQUESTS_CA_BUNDLE", "IVRALO_TEST_")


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
