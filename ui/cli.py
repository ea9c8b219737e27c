"""The `ivralo` command. Each subcommand is a file in `commands`, imported only when it is used."""

import sys

try:
    import atexit
    import gc
    import importlib
    import os
    import pkgutil
    from pathlib import Path
    from typing import Any

    import click

    from ivralo.runtime.bytecode import cache_generated_code
    from ivralo.runtime.errors import UsageProblem, sole
    from ivralo.runtime.tracebacks import explain
    from ivralo.ui import commands
    from ivralo.ui.options import session_options
    from ivralo.ui.text import visible
except KeyboardInterrupt:  # These load before `main` can catch it.
    sys.exit(130)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and args[0] not in (names := self.list_commands(ctx)) and args[0][:1] != "-":
            raise UsageProblem(f'no command is called {args[0]!r:.60}. Use ivralo ask "PROMPT", or: {", ".join(names)}')
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--continue", "latest", is_flag=True, help="Go on with this workspace's latest session.")
@click.option("--resume", metavar="[ID]", is_flag=False, flag_value="", help="Go on with this session, or choose one.")
@session_options
@click.version_option(package_name="ivralo")
@click.pass_context
def cli(context: click.Context, /, latest: bool, resume: str | None, folder: Path, **flags: Any) -> None:
    """A coding agent for the terminal. With no command, it starts an interactive session."""
    if context.invoked_subcommand is None:
        context.exit(_start(folder, "latest" if latest and not resume else resume, flags))
    _require_id(resume)
    # `ivralo --model X ask ...` means the same as `ivralo ask --model X ...`.
    given = {**flags, "folder": folder, "latest": latest, "resume": resume}
    context.default_map = {context.invoked_subcommand: given | {"start": given, "add": given}}


def _start(folder: Path, resume: str | None, flags: dict[str, Any]) -> int:
    """An interactive session. Piped input is a prompt, as for `ivralo ask`."""
    if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from ivralo.ui.terminal.app import run_terminal

        return run_terminal(folder, resume, **flags)
    _require_id(resume)
    from ivralo.actors.settings import find_home, load_settings
    from ivralo.ui.commands.ask import command

    chosen = load_settings(find_home(), flags.get("model")).model is not None
    if chosen and sys.stdin and not sys.stdin.isatty():
        return int(click.get_current_context().invoke(command, resume=resume, folder=folder, **flags))
    unset, flag = ("", "") if chosen else ("no model is set, and ", " --model local")
    raise UsageProblem(
        f"{unset}the interactive session needs a terminal that can move its cursor, "
        f'on both input and output. In scripts and pipes, use: ivralo ask{flag} "PROMPT"'
    )


def _require_id(resume: str | None) -> None:
    if resume == "":
        raise UsageProblem("outside the terminal, --resume needs a session's id. `ivralo sessions` lists them")


def main() -> None:
    # At the usual 700, the collector walks the modules again and again while they load, and all of them at exit.
    gc.set_threshold(150_000)
    atexit.register(gc.freeze)
    cache_generated_code()
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(prog_name="ivralo", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except Exception as caught:
        cause = sole(caught)
        if isinstance(cause, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            print(f"ivralo: {visible(explain(cause))}", file=sys.stderr)
        sys.exit(2 if isinstance(cause, UsageProblem) else 1)
