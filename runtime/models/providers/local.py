"""A small model that runs on this computer, in a child process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from ivralo.runtime.models.descriptor import Finding, Offer, Provider
from ivralo.runtime.models.messages import Endpoint, Model, Progress


class Local(Provider):
    name = "local"
    key_variable = "HF_TOKEN"
    needs_name = False
    downloads = True
    free = True
    rank = 90

    def check(self, name: str, endpoint: Endpoint) -> None:
        from ivralo.runtime.models.local.weights import check_name

        check_name(name)

    def absolute(self, name: str) -> str:
        from ivralo.runtime.models.local.weights import model_file

        return str(file.absolute()) if (file := model_file(name)) else name

    def open(
        self, name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
    ) -> AbstractAsyncContextManager[Model]:
        from ivralo.runtime.models.local.process import open_model

        return open_model(name, endpoint, home, progress)

    async def offers(self, endpoint: Endpoint, home: Path) -> Sequence[Offer]:
        from ivralo.runtime.models.local.weights import describe

        return [Offer(self.name, describe(home))]

    async def examine(self, name: str, endpoint: Endpoint, home: Path) -> Finding:
        from ivralo.runtime.models.local.weights import describe, find_weights

        spec = f"{self.name}:{name}" if name else self.name
        if weights := find_weights(name, home):
            return Finding("ok", f"{spec} runs {weights}")
        return Finding("note", f"{spec} is not here yet: {'its first use gets it' if name else describe(home)}")


PROVIDER = Local()
