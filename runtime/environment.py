"""The variables that programs get."""

import os
import re

from ivralo.runtime.models.providers import key_variables

GITHUB_KEYS = ("GITHUB_TOKEN", "GH_TOKEN")

_NO_PROMPTS = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "PYTHONUNBUFFERED": "1",
}
# With GPG_TTY, a passphrase prompt would be drawn over ivralo's own screen.
_MISLEADING = ("GPG_TTY", "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
_PRIVATE_NAME = (
    r"(KEYS?|TOKENS?|(?<!BY)(?<!COM)PASS|PS?W|PSWD|(?<=.)(?<!^OLD)PWD|CREDS)\d*(_|$)"
    r"|SECRET|PASSW|PASSPHRASE|PASSCODE|CREDENTIAL|AUTHORIZATION|BEARER"
    r"|(^|_)(AUTH|PAT|JWT|DSN|COOKIE|SESSION|WEBHOOK|PROXY)(_|$)|^OTEL_.*HEADERS$"
    r"|^(IVRALO_|SSH_|GPG_|DBUS_|DOCKER_|TMUX|GIT_CONFIG_(COUNT|VALUE|PARAMETERS|GLOBAL))"
    r"|^(DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR)$"
)
# Base64 can hide anything: direnv packs all that it has exported into one variable.
_ENCODED = r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?!/)[\w+/-]{40,}=*"
_LOGIN = r"[^\s/:]+:(?!//|\d+$)\S+"


def user_environment(*, keep: tuple[str, ...] = ()) -> dict[str, str]:
    """The user's own, less ivralo's keys, and set so that nothing waits for a person."""
    dropped = {*key_variables(), *GITHUB_KEYS, *_MISLEADING} - set(keep)
    return {name: value for name, value in os.environ.items() if name not in dropped} | _NO_PROMPTS


def confined_environment() -> dict[str, str]:
    """`user_environment`, less whatever looks like a secret, or leads to a socket or proxy."""
    from ivralo.runtime.redaction import has_token, has_token_in_address, secrets_in, without_login

    def is_login(name: str, value: str) -> bool:
        """In a variable that is named after a host, with `__` for its dots."""
        return "__" in name and bool(re.fullmatch(_LOGIN, value) or has_token(os.fsencode(f"token={value}")))

    public = {name: without_login(value) for name, value in user_environment().items() if not is_private_variable(name)}
    return {
        name: value
        for name, value in public.items()
        if not (
            secrets_in(value) or has_token_in_address(value) or re.fullmatch(_ENCODED, value) or is_login(name, value)
        )
    }


def is_private_variable(name: str) -> bool:
    return bool(re.search(_PRIVATE_NAME, name, re.IGNORECASE))
