"""Fixtures for the web and the accounts, each a server on loopback that the settings point to."""

import pytest

from ivralo.actors import events as e
from tests.support.contracts import github_description
from tests.support.github import TOKEN, FakeGitHub
from tests.support.google import FakeGoogle
from tests.support.loopback import Site
from tests.support.scripted import last_result, open_instance, scripted_session


def configure(home, text):
    with (home / "config.toml").open("a") as file:
        file.write(text)


@pytest.fixture
def site(home):
    """It may be fetched, and is the search server too."""
    with Site({"/search": {"results": []}}) as server:
        configure(home, f'[web]\nallow_hosts = ["127.0.0.1"]\nsearch_url = "{server.url}"\n')
        yield server


@pytest.fixture(scope="session")
def described():
    """Of session scope, so that npm runs before the environment is emptied."""
    return github_description()


@pytest.fixture
def github(described, home, monkeypatch):
    with FakeGitHub() as server:
        configure(home, server.settings)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        yield server


@pytest.fixture
def google(home):
    with FakeGoogle() as server:
        configure(home, server.settings)
        server.log_in(home)
        yield server


def calls_of(session, label):
    runs = {who.run for who in session.all(e.RunStarted) if who.label == label}
    return [ended for ended in session.all(e.CallEnded) if ended.run in runs]


async def as_specialist(workspace, specialist, *steps, answers="y", **options):
    """An instance takes the steps one after another. Gives the `CallEnded` of each, and the session."""
    script = {"Begin": [open_instance("Your job", specialist), last_result], "Your job": [*steps, "Done."]}
    async with scripted_session(workspace, script, answers=answers, **options) as session:
        await session.turn("Begin")
    return [ended for ended in session.all(e.CallEnded) if ended.run == session.run_of(1)], session
