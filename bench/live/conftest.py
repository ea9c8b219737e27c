from pathlib import Path

import pytest

from ivralo.actors.settings import find_home
from tests.conftest import home, workspace  # noqa: F401

SECONDS = 3600
REAL_HOME = find_home()
"""Found before any test changes the environment."""


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(SECONDS))


@pytest.fixture(autouse=True)
def weights(home):  # noqa: F811
    """The test's home shares the developer's downloaded models, and nothing else."""
    REAL_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    (REAL_HOME / "models").mkdir(exist_ok=True)
    Path(home, "models").symlink_to(REAL_HOME / "models")
