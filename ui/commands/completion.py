"""`ivralo completion`: the script that makes a shell complete commands and options."""

import click
from click.shell_completion import shell_complete


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, shell: str) -> int:
    """Print a completion script for your shell's start-up file.

    For bash, add: eval "$(ivralo completion bash)"
    """
    return shell_complete(context.find_root().command, {}, "ivralo", "_IVRALO_COMPLETE", f"{shell}_source")
