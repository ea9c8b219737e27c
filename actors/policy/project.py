"""What the user has chosen for one workspace. It is kept in their own home, where no repository can write."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from attrs import asdict, evolve, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.structuring import structure


@frozen
class Choices:
    workspace: str = ""
    check: str = ""
    hosts: tuple[str, ...] = ()


@frozen
class Project:
    """The file is read at each use, so that a choice made in one session holds in the others."""

    home: Path
    workspace: Path

    @property
    def file(self) -> Path:
        return self.home / "projects" / f"{hashlib.sha256(bytes(self.workspace)).hexdigest()[:24]}.json"

    def read(self) -> Choices:
        try:
            return structure(json.loads(self.file.read_bytes()), Choices)
        except FileNotFoundError:
            return Choices()
        except (OSError, ValueError, Problem) as error:
            raise Problem(f"{self.file} cannot be read ({error}): correct it, or delete it") from None

    def change(self, how: Callable[[Choices], Choices]) -> None:
        from ivralo.runtime.files.folder_lock import folder_lock

        with folder_lock(self.file.parent, create=True):
            changed = evolve(how(self.read()), workspace=str(self.workspace))
            (draft := self.file.with_suffix(".new")).write_text(json.dumps(asdict(changed), indent=2))
            os.replace(draft, self.file)
