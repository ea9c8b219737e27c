"""A request that is too long is shortened, whatever the server calls it."""

import pytest

from ivralo.actors import events as e
from ivralo.runtime.models.failures import failure
from ivralo.runtime.models.messages import Assistant, Empty, ModelError, Reply, Unexplained, Usage
from ivralo.runtime.models.sizes import size
from tests.support.repository import write_files
from tests.support.scripted import ScriptedModel, call, scripted_session


class Narrow(ScriptedModel):
    """It reads `files` files, and then does `upset` with each request of over `most` tokens."""

    def __init__(self, files, most, upset):
        super().__init__({})
        self.files, self.most, self.upset, self.upsets = files, most, upset, 0

    async def complete(self, request, on_text, on_aside=None):
        if request.tools and not self.files and size(request) > self.most:
            self.upsets += 1
            if isinstance(self.upset, Exception):
                raise self.upset
            return self.upset
        if request.tools and self.files:
            self.files -= 1
            self.script = {"": [call("read_file", path=f"{self.files}.txt")]}
        else:
            self.script = {"": ["Done."]}
        return await super().complete(request, on_text)


async def turn(workspace, model):
    write_files(workspace, {f"{n}.txt": f"file {n} is padding\n" * 500 for n in range(5)})
    async with scripted_session(workspace, model) as session:
        return await session.turn("Go"), len(session.all(e.Compacted))


@pytest.mark.parametrize(
    "upset",
    [
        Unexplained("zu lang"),
        Empty("nothing"),
        Reply(Assistant("Ha"), Usage(15_000, 2), cut=True),
        Reply(Assistant("Ha"), Usage(15_000, 5000), cut=True, window_full=True),
    ],
)
async def test_a_large_request_is_compacted_and_sent_again(workspace, upset):
    ended, compactions = await turn(workspace, Narrow(5, 14_000, upset))
    assert (ended.status, ended.answer, compactions) == ("done", "Done.", 1)


@pytest.mark.parametrize(
    ("files", "upset", "tries", "compactions"),
    [
        (5, Unexplained("odd"), 2, 1),
        (1, Unexplained("odd"), 1, 0),
        (5, ModelError("odd"), 1, 0),
        (1, Empty("odd"), 2, 0),
    ],
)
async def test_a_refusal_that_stays_fails_with_its_own_words(workspace, files, upset, tries, compactions):
    ended, compacted = await turn(workspace, model := Narrow(files, 0, upset))
    assert (ended.status, ended.reason, model.upsets, compacted) == ("failed", "odd", tries, compactions)


@pytest.mark.parametrize(("error", "compactions"), [({"message": "zu lang"}, 1), ({"type": "overloaded_error"}, 0)])
async def test_a_failure_that_names_no_outage_may_be_an_overflow(workspace, error, compactions):
    upset = failure({"error": error}, 500, {"retry-after": "0.001"})
    ended, compacted = await turn(workspace, Narrow(5, 14_000, upset))
    assert (ended.status, compacted) == ("done" if compactions else "failed", compactions)
