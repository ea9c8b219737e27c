"""A pause between two looks at something that moves is no repeat."""

import pytest

from tests.actors.agent.test_repeats import command, turn


@pytest.mark.parametrize(
    ("between", "shown", "status"),
    [("sleep 0", "$n", "done"), ("sleep 0", "$((n % 2))", "limit"), ("echo same", "$n", "limit")],
)
async def test_only_a_silent_command_between_new_results_is_a_pause(workspace, tmp_path, between, shown, status):
    poll = command(f"echo >>{tmp_path}/ci; n=$(wc -l <{tmp_path}/ci); echo {shown}")
    ended, _ = await turn(workspace, [*[command(between), poll] * 14, "Done."])
    assert ended.status == status
