"""The agents in the race: how each is installed and started, and what its tools are called."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

PORT = 8765
"""Every trial has a network of its own, so the port is always free."""
URL = f"http://127.0.0.1:{PORT}/v1"
PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Agent:
    """Each function for a tool gives that tool's name and arguments."""

    command: Callable[[Path], list]
    """From the folder that it is installed in. The prompt goes last."""
    open: Callable[[str], tuple]
    read: Callable[[str], tuple] = lambda path: ("read_file", {"path": path})
    run: Callable[[str], tuple] | None = None
    """None if it takes no part in the test of stopping."""
    collect: Callable[[list[str]], list[tuple]] | None = None
    """From the results of `open`, where that gives only a handle."""
    pip: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """In its home folder."""


def _codex_command(line):
    return "exec_command", {"cmd": line, "login": False, "yield_time_ms": 30_000}


_CODEX_FEATURES = "apps plugins remote_plugin api_key_model_discovery model_catalog_lookup daemon_auto_start"
_CODEX_SETTINGS = [
    'model = "scripted"',
    'model_provider = "race"',
    'approval_policy = "never"',
    'web_search = "disabled"',
    *(f"{key} = false" for key in ("check_for_update_on_startup", "analytics.enabled", "feedback.enabled")),
    *(f"features.{key} = false" for key in (*_CODEX_FEATURES.split(), "daemon_updates", "in_app_updates")),
    *(f'otel.{key} = "none"' for key in ("exporter", "trace_exporter", "metrics_exporter")),
    "agents.max_concurrent_threads_per_session = 4096",
    "[model_providers.race]",
    f'name = "race"\nbase_url = "{URL}"\nenv_key = "OPENAI_API_KEY"\nwire_api = "responses"',
]
_IVRALO_SETTINGS = f"""model = "chat:scripted"
base_url = "{URL}"
limits = {{ max_instances = 4096, max_streams = 4096, max_tokens = 100_000_000 }}
"""
_IVRALO = Agent(
    lambda _: [Path(sys.executable).with_name("ivralo"), "ask", "--allow", "run_command"],
    lambda brief: ("run_instance", {"specialist": "incident-investigator", "brief": brief, "wait": False}),
    collect=lambda results: [("instance_report", {"handle": re.findall(r"instance (\d+)", one)[0]}) for one in results],
    files={".local/share/ivralo/config.toml": _IVRALO_SETTINGS},
)

AGENTS = {
    "ivralo": _IVRALO,
    # Unattended instances run no commands, so it is parallel coders that are stopped.
    "ivralo-coders": replace(
        _IVRALO,
        open=lambda brief: ("delegate", {"member": "code-engineer", "task": brief}),
        run=lambda line: ("run_command", {"command": line}),
        collect=None,
    ),
    "openai-agents": Agent(
        lambda folder: [folder / "bin/python", PROGRAMS / "on_openai_agents.py"],
        lambda brief: ("delegate", {"input": brief}),
        pip=("openai-agents==0.30.0", "openai==3.76.1"),
        variables={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
    ),
    "pydantic-ai": Agent(
        lambda folder: [folder / "bin/python", PROGRAMS / "on_pydantic_ai.py"],
        lambda brief: ("delegate", {"brief": brief}),
        pip=("pydantic-ai-slim[openai]==2.85.0", "openai==3.76.1"),
        variables={"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"},
    ),
    "codex": Agent(
        # The native program, without the time that its launcher takes to start Node.
        lambda folder: [min(folder.glob("node_modules/@openai/codex-*/vendor/*/bin/codex")), "exec", "--strict-config"],
        lambda brief: ("multi_agent_v1.spawn_agent", {"message": brief}),
        read=lambda path: _codex_command(f"cat {path}"),
        run=_codex_command,
        collect=lambda results: [
            (
                "multi_agent_v1.wait_agent",
                {"targets": [json.loads(one)["agent_id"] for one in results], "timeout_ms": 300_000},
            )
        ],
        npm=("@openai/codex@0.177.4",),
        files={".codex/config.toml": "\n".join(_CODEX_SETTINGS)},
    ),
}
