"""Getting the user's consent for Google, in their browser. This blocks, and is for `ivralo login` alone."""

import json
import os
import webbrowser
from pathlib import Path

from google_auth_oauthlib.flow import InstalledAppFlow, WSGITimeoutError  # type: ignore[import-untyped]
from oauthlib.oauth2 import OAuth2Error  # type: ignore[import-untyped]

from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.programs import trusted_environment
from ivralo.runtime.services.google.client import GOOGLE, endpoint, token_endpoint
from ivralo.runtime.services.logins import Login

SCOPES = {
    "https://www.googleapis.com/auth/gmail.readonly": "read mail",
    "https://www.googleapis.com/auth/gmail.send": "send mail",
    "https://www.googleapis.com/auth/calendar.events": "use the calendar",
    "https://www.googleapis.com/auth/drive.readonly": "read Drive",
}
MOST_MINUTES = 10
_MOST_FILE = 1 << 16


def read_client(path: Path) -> dict[str, str]:
    """The id and secret in the file that Google's console gives. The addresses in it are not used."""
    try:
        with path.open("rb") as file:
            found = json.loads(file.read(_MOST_FILE))
        if "web" in found:
            raise UsageProblem(f"{path} is a client for a web application: make one of the type Desktop app")
        return {key: found["installed"][key].strip() for key in ("client_id", "client_secret")}
    except OSError as error:
        raise UsageProblem(f"{path}: {error.strerror}. Give the path of the client's JSON file") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageProblem(f"{path} is not the JSON file of a Desktop app client: download that again") from None


def ask_consent(login: Login, client: dict[str, str], port: int, browser: bool) -> tuple[str, list[str]]:
    """The refresh token, and what the user did not allow."""
    # The library takes these from the environment only. Without the first, an unticked box is an exception.
    os.environ["OAUTHLIB_RELAX_TOKEN_SCOPE"] = "1"
    if login.address != GOOGLE:
        os.environ["OAUTHLIB_INSECURE_TRANSPORT"] = "1"
    addresses = {
        "auth_uri": endpoint(login, "accounts.google.com", "/o/oauth2/v2/auth"),
        "token_uri": token_endpoint(login),
    }
    flow = InstalledAppFlow.from_client_config({"installed": client | addresses}, list(SCOPES))
    try:
        flow.run_local_server(
            host="127.0.0.1",
            port=port,
            open_browser=browser and _has_browser(),
            authorization_prompt_message="Allow access at this address:\n{url}",
            success_message="You can close this tab and go back to ivralo.",
            timeout_seconds=MOST_MINUTES * 60,
            prompt="consent",  # Otherwise a second login gets no refresh token.
        )
    except WSGITimeoutError:
        raise Problem(f"no answer came from the browser in {MOST_MINUTES} minutes: run the command again") from None
    except OAuth2Error as error:
        raise Problem(
            f"Google refused the login ({error.error}). Check the client, and run the command again"
        ) from None
    except OSError as error:
        raise Problem(f"the login failed: {error.strerror or error}. Check the network and --port") from None
    token = flow.oauth2session.token
    if not token.get("refresh_token"):
        raise Problem("Google gave no lasting login: run the command again, with a client of the type Desktop app")
    return token["refresh_token"], [what for scope, what in SCOPES.items() if scope not in token.get("scope", SCOPES)]


def _has_browser() -> bool:
    # `webbrowser` searches this process's own PATH, which may lead into the repository.
    trusted = trusted_environment(os.environ, Path.cwd())
    for name in os.environ.keys() - trusted.keys():
        del os.environ[name]
    os.environ.update(trusted)
    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False
