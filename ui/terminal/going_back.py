"""`/rewind` and `/resume`."""

from collections.abc import Callable
from functools import partial

from ivralo.actors.session.overview import Turn, turns_of
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import count, listed, one_line
from ivralo.ui.listing import local_time
from ivralo.ui.terminal.chooser import Choice
from ivralo.ui.terminal.driver import Driver


def offer_turns(driver: Driver) -> None:
    driver.require_idle()
    if not (turns := turns_of(driver.session)):
        raise Problem("there is no turn to go back to yet")
    choices = []
    for turn in reversed(turns):
        note = f"turn {turn.number}" + f" · changed {count(len(turn.files), 'file')}" * bool(turn.files)
        take = driver.callback(
            partial(_ask_about_instances, driver, "go back", partial(_ask_about_files, driver, turn))
        )
        choices.append(Choice(one_line(turn.prompt, 300), note, take))
    driver.view(lambda view: view.choose("Go back to just before", "go back", choices))


def offer_sessions(driver: Driver, name: str) -> None:
    driver.require_idle()
    session = driver.session
    if name:
        return _resume(driver, session.world.archive.find_session(name, session.workspace))
    if not (others := [one for one in session.world.archive.sessions(session.workspace) if one.id != session.id]):
        raise Problem("there is no other session in this folder. `ivralo sessions` lists those elsewhere")
    choices = [
        Choice(one.title, f"{local_time(one.used)} · {one.id}", driver.callback(partial(_resume, driver, one.id)))
        for one in others
    ]
    return driver.view(lambda view: view.choose("Sessions in this folder", "resume", choices))


def _resume(driver: Driver, name: str) -> None:
    if driver.session.world.archive.in_use(name):
        raise Problem(f"session {name} is open already: end it there first")
    _ask_about_instances(driver, "leave this session", lambda: driver.restart(resume=name))


def _ask_about_instances(driver: Driver, purpose: str, go_on: Callable[[], None]) -> None:
    if not (working := [one.label for one in driver.session.instances() if one.status == "working"]):
        return go_on()
    heading = f"Stop {count(len(working), 'running instance')} and {purpose}?"
    answers = {"y": ("stop them; unfinished work is kept", driver.callback(go_on)), "n": ("stay here", lambda: None)}
    return driver.view(lambda view: view.confirm(heading, listed(working, 4), answers))


def _ask_about_files(driver: Driver, turn: Turn) -> None:
    if not (files := sorted({name for one in turns_of(driver.session)[turn.number - 1 :] for name in one.files})):
        return _rewind(driver, turn, True)  # It asks by itself about writes that have yet to land.
    answers = {
        "y": ("restore them", driver.callback(partial(_rewind, driver, turn, True))),
        "n": ("keep them as they are", driver.callback(partial(_rewind, driver, turn, False))),
    }
    heading = f"Restore {count(len(files), 'file')} to just before turn {turn.number} too?"
    return driver.view(lambda view: view.confirm(heading, listed(files, 12), answers))


def _rewind(driver: Driver, turn: Turn, restore: bool) -> None:
    async def work() -> None:
        copy, told = await driver.session.rewind(turn.number, restore)
        if told:
            driver.say(told)
        if turn.number == 1 and not turn.prompt.startswith("/"):
            driver.note_drafted(turn.prompt)  # It may be the brief of a handoff.
        driver.view(lambda view: view.give_back([turn.prompt]))
        driver.restart(resume=copy, title=f"back to just before turn {turn.number}")

    driver.begin("Going back", work)
