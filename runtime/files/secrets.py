"""Which files look like secrets files, by their name or their content."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file
from ivralo.runtime.redaction import has_token, has_token_in_address, secrets_in

_DATA = r"\.(json[c5]?|ya?ml|toml|ini|cfg|conf|config|properties|xml|csv|txt|db|pickle)"
_STAGE = r"[._-](local|dev|prod|stag|test)[a-z]*"
_NAMES = re.compile(
    rf"""
        \.env(rc)?([._~ -].*)? | .*\.env(\.[\w-]+)?{_DATA} | .*\.env\.(local|dev|prod|stag|test)[a-z]* | \.flaskenv
      | .*\.(env|pem|key|p8|p12|pfx|pkcs12|jks|keystore|ppk|kdbx|keytab|ovpn|kubeconfig|secrets?|token|password)
      | .*\.(tfvars|tfstate)(\.json)? | id_(rsa|dsa|ecdsa|ed25519).* | ssh_host_\w+_key | [._]netrc
      | \.(npmrc|pypirc|pgpass|htpasswd|git-credentials|dev\.vars(\..*)?|dockercfg|s3cfg|boto|terraformrc|authinfo)
      | \.(my|mylogin)\.cnf | \.pg_service\.conf | \.vault[_-]?(token|pass(word)?)(\.txt)? | rclone\.conf
      | kubeconfig([._-]\w+)?({_DATA})? | auth\.(json|toml) | local\.settings\.json
      | (keystore|key|signing)\.properties
      | \.?(credentials|secrets?)({_STAGE})?
      | (\.|.*[_-])(token|secret|password|credentials) | (.*[._-])?(api|access|private|secret)[_-]?key | \..*[_-]key
      | \.?(credentials|creds|secrets?)({_STAGE})?\.((ba|z)?sh|fish|ps1) | env{_STAGE}(\.sh)? | .+\.env\.sh
      | kaggle\.json | rootkey\.csv | k3s\.yaml | kube\.config | \.(renviron|sentryclirc|databrickscfg)
      | (.*[._ -])?(secrets?|credentials?|creds|service[_-]?account(key)?|adminsdk)([._ -].*)?{_DATA}
      | (.*[._ -])?(token|passwords?|(api|access|private|secret|sa)[_-]?keys?){_DATA}
    """,
    re.VERBOSE,
)
_FOLDERS = re.compile(
    r"""(^|/)(
        \.(ssh|aws|gnupg|kube|azure|secrets)/.+ | \.docker/config\.json | \.bundle/config
      | secrets/((local|dev|prod|stag|test)[a-z]*/)?[^/.]+(\.(txt|json|ya?ml))?
      | \.git/(.+/)?config(\.worktree)? | \.config/(gh/hosts\.yml|gcloud/.+) | \.gradle/gradle\.properties
      | \.m2/settings(-security)?\.xml
    )$""",
    re.VERBOSE,
)
_BACKUP = re.compile(
    r"(~|#|[ ._-]+(bak|bk|bkp|backup|old|orig|original|prev|previous|save|saved|copy|new|tmp|temp|sw[a-p]|gz|bz2|xz|zst"
    r"|zip|b64|base64|txt|local|v?\d[\dtz]*)\d*| ?\(\d+\))$"
)
_BACKUP_BEFORE_EXTENSION = re.compile(r"([ ._-]+(bak|backup|old|orig|copy|\d+)| ?\(\d+\))+(?=\.\w+$)")
_HARMLESS = re.compile(rf"\.(example|sample|template|dist|pub)$|[._-](example|sample|template|schema){_DATA}$")
# These are about secrets and hold none: a form, an icon, a translation, a scanner, a contract's interface.
_ABOUT_SECRETS = re.compile(
    r"""/(
        ([^/]*[._-])?(reset|forgot(ten)?|change|confirm|update|recover|enter|edit|set|show|hide)[._-]?password(\.\w+)?
      | (get|gen|generate|create|rotate|check|detect|scan|expired|invalid|fake|mock|dummy)[_-](token|secret|password)s?
        (\.\w+)?
      | ([^/]*[._-])?(secret|credential)s?[._-](scan\w*|check\w*|detect\w*|rotation|policy)\.\w+
      | \.env\.d\.ts | templates/secrets?\.ya?ml | \.github/workflows/[^/]+\.ya?ml
      | res/(layout|drawable|menu|navigation)[^/]*/[^/]+\.xml | (abis?|contracts|[^/]+\.sol)/[^/]*token\.json
      | (locales?|i18n|translations)/([\w-]+/)?[^/]*(password|token)s?\.(json|ya?ml|properties)
    )$""",
    re.VERBOSE,
)
# Programs need these, so they are secrets only if there is a password in them.
PACKAGE_SETTINGS = re.compile(
    r"\.?(npm|yarn|conda|gem|pnpm)rc(\.yml)?|(pip|uv|bunfig|nuget|settings|gradle)\.(conf|ini|toml|config|xml|properties)",
    re.IGNORECASE,
)
# Builds fill hidden folders too, so there a file must be named as settings.
_TOOL_SETTINGS = re.compile(
    rf"^(/[^./][^/]*)*/\.[^/]+$|\.local{_DATA}$"
    rf"|/\.[^/]+/(?=.*(?i:config|settings|mcp|workspace|launch))(.*{_DATA}|config[^/]*)$"
)
_LARGEST_SETTINGS = 1 << 20
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\r?\n|\\r|\\n)|PuTTY-User-Key-File-\d: |AGE-SECRET-KEY-1\w{50}"
)


@functools.lru_cache(4096)
def has_secret_name(path: PurePath) -> bool:
    """Whether it has a usual name for a secrets file, or is named as a copy of such a file."""
    folder = str(path.parent).lower()
    names = list(_originals(path.name.lower()))
    usual = any(_NAMES.fullmatch(name) or _FOLDERS.search(f"{folder}/{name}") for name in names)
    return usual and not any(_HARMLESS.search(name) or _ABOUT_SECRETS.search(f"/{folder}/{name}") for name in names)


def _originals(name: str) -> Iterator[str]:
    """The name, then each that it may be a backup of: `a.key.1.bak`, `a.key.1`, `a.key`."""
    yield name
    for _ in range(8):
        if name.endswith((".swp", ".swo")):
            yield name[1:-4]  # Vim also puts a dot in front.
        shorter = _BACKUP.sub("", name).removeprefix("#").removeprefix("copy of ")
        if shorter == name and (shorter := _BACKUP_BEFORE_EXTENSION.sub("", name)) == name:
            return
        yield (name := shorter)


def holds_secret(place: Path, head: bytes) -> bool:
    """Whether a file holds secrets, going by its name or by what is near its start.

    Tokens count only in tools' settings: source, tests and what is built from them hold made-up and public ones.
    """
    is_settings = _TOOL_SETTINGS.search("/" + "/".join(place.parts[-3:]).lstrip("/")) and b"\0" not in head
    is_packages, is_pem = PACKAGE_SETTINGS.fullmatch(place.name), place.suffix == ".pem"
    if (is_settings or is_packages or is_pem) and len(head) >= 4096:
        with suppress(OSError, Problem), open_file(place) as file:
            head = max(head, file.read(_LARGEST_SETTINGS), key=len)
    if is_pem and b"-----BEGIN CERTIFICATE" in head:
        return b"PRIVATE KEY" in head or len(head) == _LARGEST_SETTINGS
    is_known = has_secret_name(place) or holds_private_key(head)
    return is_known or bool((is_settings and has_token(head)) or (is_packages and holds_password(head)))


def holds_private_key(head: bytes) -> bool:
    return bool(_PRIVATE_KEY.search(head, 0, 4096))


def holds_password(settings: bytes) -> bool:
    text = re.sub(r"(?s)<!--.*?(-->|$)", "", settings.decode(errors="replace"))
    return bool(secrets_in(re.sub(r"<(\w+)>(?=[^<\s$])", r" \1=", text))) or has_token_in_address(text)


def looks_secret(place: Path) -> bool:
    try:
        with open_file(place) as file:
            return holds_secret(place, file.read(4096))
    except (OSError, Problem):
        return False
