"""`ivralo login`: connecting accounts."""

import io
import sys
from pathlib import Path

import click
import trio

from ivralo.actors.settings import find_home, load_settings
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.services.logins import Login
from ivralo.ui.options import folder_option
from ivralo.ui.text import visible

_GITHUB_STEPS = """\
Make a token at https://github.com/settings/personal-access-tokens/new
with these repository permissions:
  Issues, Pull requests: read, or read and write to let the Clerk post
  Contents, Commit statuses: read
With GitHub's own command installed, this does as well:
  gh auth token | ivralo login github
"""
_GOOGLE_STEPS = """\
ivralo reaches Google through an OAuth client of your own. You make it once:
  1. Create a project at https://console.cloud.google.com/projectcreate
  2. Under APIs & Services, enable the Gmail, Google Calendar and Google
     Drive APIs.
  3. Under Google Auth Platform, name the app, and add yourself as a test
     user under Audience. Publish it there too, or each login lasts 7 days.
  4. Under Clients, create one of the type Desktop app, and download its JSON.
"""
_no_browser = click.option("--no-browser", is_flag=True, help="Only print the address to open.")
_port = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Where the browser comes back, for ssh -L."
)
_forget = click.option("--forget", is_flag=True, help="Remove the stored login instead.")


@click.group("login")
def command() -> None:
    """Log in to GitHub, Google or a remote MCP server."""


@command.command()
@_forget
def github(forget: bool) -> None:
    """Store a GitHub token, typed or piped in."""
    from ivralo.runtime.services.github.client import github_login, is_token, owner_of

    home = find_home()
    login = github_login(home, load_settings(home).github.api_url)
    if forget:
        return _remove(login)
    if sys.stdin.isatty():
        print(_GITHUB_STEPS)
        token = click.prompt("Token (not shown)", hide_input=True).strip()
    else:
        token = sys.stdin.buffer.read(4096).decode("utf-8-sig", "replace").strip()
    if not is_token(token):
        raise UsageProblem("that is no token: give just the token, as in gh auth token | ivralo login github")
    owner = trio.run(owner_of, login, token)
    said = f"Logged in to GitHub as {owner}" if owner else "GitHub would not say whose token it is"
    print(visible(f"{said}. The token is in {login.save({'token': token})}."))


@command.command()
@click.option("--client", "file", metavar="FILE", help="The JSON file of your OAuth client.")
@_no_browser
@_port
@_forget
def google(file: str | None, no_browser: bool, port: int, forget: bool) -> None:
    """Allow access to Gmail, Calendar and Drive."""
    from ivralo.runtime.services.google.client import google_login
    from ivralo.runtime.services.google.consent import ask_consent, read_client

    home = find_home()
    login = google_login(home, load_settings(home).google.api_url)
    if forget:
        return _remove(login)
    client = {key: value for key, value in login.load().items() if key in ("client_id", "client_secret")}
    if file or len(client) < 2:
        client = read_client(Path(file or _ask_for_client()).expanduser())
    else:
        print("Using the OAuth client of your last login; --client FILE gives another.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # The address must show before the wait, in a pipe too.
    token, denied = ask_consent(login, client, port, not no_browser)
    print(visible(f"Logged in to Google. The login is in {login.save(client | {'refresh_token': token})}."))
    if denied:
        print(f"You did not allow ivralo to: {', '.join(denied)}. Run the command again to change that.")


@command.command()
@click.argument("name")
@_no_browser
@_port
@_forget
@folder_option
def mcp(name: str, no_browser: bool, port: int, forget: bool, folder: Path) -> None:
    """Allow access to the MCP server NAME, in the browser."""
    from ivralo.actors.extensions.mcp_files import remote_server
    from ivralo.runtime.services.mcp.oauth import log_in, mcp_login

    url = remote_server(name, folder, home := find_home()).as_run_in(folder).target[0]
    if forget:
        return _remove(mcp_login(home, url))

    async def open_url(address: str) -> None:
        import webbrowser

        print(visible(f"To allow access, open {address}"), flush=True)
        if not no_browser:
            await trio.to_thread.run_sync(webbrowser.open, address, abandon_on_cancel=True)

    trio.run(log_in, home, url, open_url, port)
    print(visible(f"Logged in to the MCP server {name}."))


def _ask_for_client() -> str:
    print(_GOOGLE_STEPS)
    if not sys.stdin.isatty():
        raise UsageProblem("make the client as above, then run ivralo login google --client FILE")
    # A file that is dragged into a terminal arrives in quotes, or with its spaces escaped.
    return str(click.prompt("Path of that file")).strip().strip("'\"").replace("\\ ", " ")


def _remove(login: Login) -> None:
    if not login.forget():
        raise Problem(f"the keyring would not remove it: delete its entry ivralo, {login.account} there")
    print("No login is stored now. To revoke the access itself, use that account's security settings.")
