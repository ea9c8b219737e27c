import os
import subprocess
from pathlib import Path

import pytest

from tests.support.server import IVRALO

PRESS_TAB = """
eval "$(ivralo completion bash)"
COMP_WORDS=(ivralo "$@"); COMP_CWORD=$#
_ivralo_completion ivralo
echo "${COMPREPLY[*]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("wo", "worktrees"), ("job st", "start stop"), ("ask --model o", "ollama: openai:"), ("--allow ed", "edit_file")],
)
def test_bash_completes(typed, offered):
    environment = os.environ | {"PATH": f"{Path(IVRALO).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["bash", "-c", PRESS_TAB, "bash", *typed.split()], env=environment, text=True)
    assert printed.strip() == offered
