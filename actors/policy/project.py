"""What the user has chosen for one workspace. It is kept in their own home, where no repository can write."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from attrs import asdict, evolve, frozen

from ivralo.actors.policy.approvals import AllowRule
from ivralo.runtime.errors import Problem
from ivralo.runtime.locks import folder_lock
from ivralo.runtime.structuring import structure


@frozen
class SavedRule:
    tool: str
    command: str = ""
    """It covers what an `a` on this command does."""
    confined_only: bool = False

    @classmethod
    def of(cls, rule: AllowRule) -> "SavedRule":
        words = () if rule.pattern is None or isinstance(rule.pattern, str) else rule.pattern.words
        return cls(rule.tool or "", " ".join(word.written for word in words), rule.confined_only)

    def in_force(self) -> list[AllowRule]:
        from ivralo.actors.policy.command_patterns import prefix_patterns

        patterns = prefix_patterns(self.command) if self.command else [None]
        return [AllowRule("p", self.tool, pattern, self.confined_only) for pattern in patterns]


@frozen
class Choices:
    workspace: str = ""
    check: str = ""
    hosts: tuple[str, ...] = ()
    rules: tuple[SavedRule, ...] = ()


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

    def rules(self) -> list[AllowRule]:
        return [rule for saved in self.read().rules for rule in saved.in_force()]

    def save_rules(self, *rules: AllowRule) -> None:
        self.change(lambda old: evolve(old, rules=tuple(dict.fromkeys([*old.rules, *map(SavedRule.of, rules)]))))

    def change(self, how: Callable[[Choices], Choices]) -> None:
        with folder_lock(self.file.parent, create=True):
            changed = evolve(how(self.read()), workspace=str(self.workspace))
            (draft := self.file.with_suffix(".new")).write_text(json.dumps(asdict(changed), indent=2))
            os.replace(draft, self.file)
