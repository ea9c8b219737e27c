"""The standing approvals of a session, as the user lists and removes them."""

from collections.abc import Callable
from functools import partial

from attrs import evolve, frozen

from ivralo.actors.events import RuleSource
from ivralo.actors.policy.approvals import AllowRule
from ivralo.actors.policy.gate import Gate
from ivralo.actors.policy.project import SavedRule

_ORIGINS: dict[RuleSource, str] = {
    "p": "saved for this project",
    "a": "for this session",
    "w": "for this session",
    "--allow": "from --allow",
    "allow_tools": "from allow_tools in config.toml, which the next session reads again",
}


@frozen
class Permission:
    allows: str
    origin: str
    remove: Callable[[], None]


def permissions(gate: Gate) -> list[Permission]:
    def remove_rule(rule: AllowRule) -> None:
        if rule.source == "p":
            saved = SavedRule.of(rule)
            gate.project.change(lambda old: evolve(old, rules=tuple(one for one in old.rules if one != saved)))
        gate.dialogs.rules[:] = [one for one in gate.dialogs.rules if one != rule]

    def remove_host(host: str) -> None:
        gate.project.change(lambda old: evolve(old, hosts=tuple(one for one in old.hosts if one != host)))

    rules = [rule for rule in dict.fromkeys(gate.dialogs.rules) if rule.source in _ORIGINS]
    return [
        *(Permission(_name(rule), _ORIGINS[rule.source], partial(remove_rule, rule)) for rule in rules),
        *(Permission(f"the host {one}", _ORIGINS["p"], partial(remove_host, one)) for one in gate.project.read().hosts),
    ]


def _name(rule: AllowRule) -> str:
    return rule.as_data().allows + ", if confined" * bool(rule.tool and rule.confined_only)
