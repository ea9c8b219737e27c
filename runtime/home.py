"""Where ivralo keeps its own files, and where the user does."""

import os
from pathlib import Path


def home_path() -> Path:
    """`<home>`, which may not exist yet."""
    if named := os.environ.get("IVRALO_HOME"):
        return Path(os.path.realpath(os.path.expanduser(named)))
    import platformdirs

    return platformdirs.user_data_path("ivralo").resolve()


def user_folder() -> Path:
    """The user's own home folder, links resolved."""
    return Path(os.path.realpath(os.path.expanduser("~")))


def holds_user_folder(folder: Path) -> bool:
    """Such a folder is no stranger's, and too wide to confine a program to."""
    return user_folder().is_relative_to(folder)
