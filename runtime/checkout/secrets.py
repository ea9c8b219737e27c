"""Which files hold secrets. One that git tracks is shared already, and so is no secret."""

import re
from pathlib import Path, PurePath

from ivralo.runtime.checkout.checkout import Checkout
from ivralo.runtime.checkout.git import Git
from ivralo.runtime.checkout.opening import open_file
from ivralo.runtime.errors import Problem

_NAMES = re.compile(
    r"""(^|/)(
        \.env(rc)?([._~-][^/]*)? | [^/]*\.(env|pem|key|p12|pfx|jks|keystore|ppk|tfvars|tfstate)
      | id_(rsa|dsa|ecdsa|ed25519)[^/]* | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd|git-credentials|dev\.vars)
      | \.?(credentials|secrets?)(\.(json|ya?ml|toml|ini))? | \.(ssh|aws|gnupg|kube)/.+
      | \.docker/config\.json | \.git/(.+/)?config
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
_HARMLESS = (".example", ".sample", ".template", ".dist", ".pub")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\r?\n|\\n)")


def has_secret_name(path: PurePath) -> bool:
    return bool(_NAMES.search(str(path))) and not path.name.lower().endswith(_HARMLESS)


def holds_secret(place: Path, head: bytes) -> bool:
    """By its name, or by a private key near its start."""
    return has_secret_name(place) or bool(_PRIVATE_KEY.search(head, 0, 4096))


def looks_secret(place: Path) -> bool:
    try:
        with open_file(place) as file:
            return holds_secret(place, file.read(4096))
    except (OSError, Problem):
        return False


async def is_tracked(checkout: Checkout, place: Path) -> bool:
    git = checkout.git if checkout.holds(place) else Git(place.parent)
    return bool((await git.run("ls-files", "-z", "--", place, check=False, limit=1)).data)


async def is_secret(checkout: Checkout, place: Path) -> bool:
    return looks_secret(place) and not await is_tracked(checkout, place)
