"""The cache of the code that attrs generates."""

import os

from tests.support.server import run_ivralo


def test_a_second_launch_compiles_nothing_and_a_damaged_cache_is_replaced(workspace, tmp_path):
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": ""}

    def launch():
        done = run_ivralo("sessions", cwd=workspace, env=environment)
        assert done.returncode == 0, done.stderr
        (file,) = (tmp_path / "cache").rglob("*.opt-attrs.*")
        return file, file.stat().st_mtime_ns, file.stat().st_size

    file, _, size = first = launch()
    assert launch() == first
    file.write_bytes(file.read_bytes()[: size // 2])
    assert launch()[2] > size // 2
