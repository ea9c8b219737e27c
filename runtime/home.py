"""Where ivralo keeps its own files."""

import os
from pathlib import Path


def home_path() -> Path:
    """`<home>`, which may not exist yet."""
    if named := os.environ.get("IVRALO_HOME"):
        return Path(os.path.realpath(os.path.expanduser(named)))
    import platformdirs

    return platformdirs.user_data_path("ivralo").resolve()
