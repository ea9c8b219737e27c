"""Skills: folders of instructions. Agents see their names and descriptions, and load one when it fits."""

from ivralo.actors.extensions.discovery import Complain, Place, loading
from ivralo.actors.tools.context import Skill
from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import is_truth, parse
from ivralo.runtime.text import one_line

LONGEST_DESCRIPTION = 1024


def load_skills(folders: list[Place], complain: Complain) -> dict[str, Skill]:
    """By name in lower case."""
    skills: dict[str, Skill] = {}
    for place in (file for folder in folders for file in folder.walk(_skill_file, complain, leaves=True)):
        with loading(place, complain):
            skill = _read(place)
            first = skills.setdefault(skill.name.casefold(), skill)
            # Installers put the same skill in each agent's folder.
            if (first.description, first.body) != (skill.description, skill.body):
                raise Problem(f"the name {skill.name!r} is taken by {first.file}: choose another")
    return skills


def _read(place: Place) -> Skill:
    document = parse(place.read())
    document.check_restriction("disable-model-invocation", is_truth)
    name = document.word("name") or one_line(place.path.parent.name)
    if not name.isprintable():
        raise Problem("its folder's name is not plain text: rename the folder")
    description = document.prose("description") or document.body.partition("\n\n")[0].lstrip("# ")
    if not description:
        raise Problem("it is empty: give it a description and instructions")
    folder = place.resolved.parent if place.resolved else place.at(place.path.parent).real()
    if f"{place.home}/".startswith(f"{folder}/"):
        raise Problem("its folder holds ivralo's own data: give the skill a folder of its own")
    for_model = not document.flag("disablemodelinvocation")
    return Skill(name, one_line(description, LONGEST_DESCRIPTION), document.body, place.path, folder, for_model)


def _skill_file(names: list[str]) -> list[str]:
    return [name for name in names if name.casefold() == "skill.md"][:1]
