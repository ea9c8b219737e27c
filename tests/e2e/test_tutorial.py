"""The tutorial, run from its own page."""

import sys

import pytest

from tests.support.coding import worktrees
from tests.support.repository import git
from tests.support.server import serve
from tests.support.tutorial import FIX, SCRIPT, follow_tutorial

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="checks need bubblewrap")


def test_the_tutorial_ends_in_a_checked_and_reviewed_commit(tmp_path, home):
    with serve(SCRIPT) as server:
        follow_tutorial(tmp_path)
    shop = tmp_path / "shop"
    assert FIX in server.requests("Review the patch")[-1].results[-1]
    assert git(shop, "log", "--format=%s").splitlines() == ["Apply discounts as percentages", "Add prices"]
    assert git(shop, "show", "--format=", "--name-only") == "prices.py"
    assert FIX in git(shop, "show", "HEAD:prices.py")
    assert (git(shop, "status", "--porcelain"), worktrees(home)) == ("", [])
