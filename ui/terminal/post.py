"""How the screen's thread and Trio's speak: each posts calls for the other to make, and they share no state."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


class Post(Generic[T]):
    """Calls are made in order. Those posted before `connect` wait for it, and a burst costs one wake-up."""

    def __init__(self) -> None:
        self._calls: deque[Callable[[T], object]] = deque()
        self._receiver: tuple[T, Callable[[Callable[[], None]], object]] | None = None
        self._woken = False

    def connect(self, target: T, run_soon: Callable[[Callable[[], None]], object]) -> None:
        self._receiver = target, run_soon
        run_soon(self._deliver)

    def __call__(self, call: Callable[[T], object]) -> None:
        self._calls.append(call)
        if self._receiver and not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # The receiver's loop has ended.
                self._receiver[1](self._deliver)

    def _deliver(self) -> None:
        assert self._receiver
        self._woken = False
        for _ in range(len(self._calls)):
            self._calls.popleft()(self._receiver[0])


class Orders(Protocol):
    """What the screen can ask of `driver.Driver`, which holds the session. None of these blocks or raises."""

    def send(self, text: str) -> None: ...

    def command(self, line: str) -> None: ...

    def interrupt(self, asked: bool) -> None: ...

    def answer(self, question: int, key: str, reason: str, files: Sequence[str] = ()) -> None: ...

    def tell(self, run: str, text: str) -> None: ...

    def stop(self, run: str | None) -> None: ...

    def read(self, run: str) -> None: ...

    def list_files(self) -> None: ...

    def use_model(self, model: str) -> None: ...

    def restart(self, brief: str = "") -> None: ...

    def quit(self, code: int = 0) -> None: ...
