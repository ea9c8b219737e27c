"""Watching jobs from a test."""

import time
from contextlib import closing

import pytest

from ivralo.actors.jobs import jobs
from ivralo.actors.record.archive import Archive


@pytest.fixture
def archive(home):
    """No job outlives the test."""
    with closing(Archive(home)) as archive:
        yield archive
        for job in jobs.list_jobs(archive):
            jobs.stop_job(archive, job)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ended(archive, id):
    eventually(lambda: not jobs.is_running(archive, id))
    return jobs.find_job(archive, id)
