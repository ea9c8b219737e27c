"""Whether git tracks a file. One that it tracks is shared already, and so is no secret."""

from pathlib import Path

from ivralo.runtime.git.checkout import Checkout


async def is_tracked(checkout: Checkout, place: Path) -> bool:
    from ivralo.runtime.git.git import Git

    git = checkout.git if checkout.holds(place) else Git(place.parent)
    return bool((await git.run("ls-files", "-z", "--", place, check=False, limit=1)).data)


async def is_secret(checkout: Checkout, place: Path) -> bool:
    from ivralo.runtime.files.secrets import looks_secret

    return looks_secret(place) and not await is_tracked(checkout, place)
