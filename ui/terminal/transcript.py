"""What stays in the terminal's scrollback."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from ivralo.actors import events as e
from ivralo.actors.record.report import check_lines, unmerged_lines, without_own_lines
from ivralo.runtime.models.transport.thinking import PROTOCOL as TAGGED
from ivralo.runtime.text import clip, count, listed, one_line
from ivralo.ui.terminal.answer import StreamedAnswer
from ivralo.ui.terminal.completion import KEYS, SlashCommand
from ivralo.ui.terminal.diffs import detail_lines
from ivralo.ui.terminal.lines import ACCENT, BAD, BLANK, BOLD, DIM, GOOD, INDENT, PLAIN, WARN, Line, fit, wrap
from ivralo.ui.terminal.steps import duration, fold_line, name, prefix, status_style, step_line
from ivralo.ui.terminal.team import Run, Step
from ivralo.ui.text import summary_lines

DIFF_ROWS = 24
OUTPUT_ROWS = 4
_TONES = {"plain": DIM, "good": GOOD, "bad": BAD}
THOUGHT_ROWS = 4
ECHOED = 2000
MOST_WAITING = 100
BRANCH: Line = [(DIM, "  └ ")]


class _AnswerLines(chain[Line]):
    """They may be left undrawn."""


class Transcript:
    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self.unprinted: deque[Iterator[Line]] = deque()
        self.answer: StreamedAnswer | None = None
        self._last = self._echoed = ""
        self._thought: tuple[float, str] | None = None
        """When the reasoning that is streaming began, and its end so far."""
        self._folded = False
        """Whether the reply that is streaming has had its line for reasoning."""
        self._reviews: dict[Run, list[tuple[Run, Step | None, e.Reported]]] = {}
        """For each working coder, the reviewers that have finished. They are printed below it."""

    def preview(self) -> list[Line]:
        """What is streaming, and is not in the scrollback yet."""
        if self._thought:
            rows = wrap(
                [(f"{DIM} italic", " ".join(self._thought[1].split()))], self._width(), [(DIM, "  ┆ ")], [(DIM, "  ┆ ")]
            )
            return list(rows)[-THOUGHT_ROWS:]
        return self.answer.preview() if self.answer else []

    @property
    def in_answer(self) -> bool:
        return self._last == "answer" and self.answer is not None and self.answer.started

    def put(self, kind: str, lines: Iterable[Line]) -> None:
        """A blank line comes between things of different kinds."""
        if kind != self._last:
            self.unprinted.append(iter([BLANK]))
        self._last = kind
        self.unprinted.append(_AnswerLines(lines) if kind == "answer" else iter(lines))

    def hurry(self) -> None:
        """Leave out the rest of an answer that is far from drawn."""
        if len(self.unprinted) > MOST_WAITING:
            kept = [lines for lines in self.unprinted if not isinstance(lines, _AnswerLines)]
            if len(kept) < len(self.unprinted) - MOST_WAITING:
                self.unprinted.clear()
                self.unprinted += kept
                self.warn("the rest of that answer is not drawn: Ctrl+O and /copy have all of it")

    def say(self, text: str, style: str = PLAIN, kind: str = "note") -> None:
        self.put(kind, wrap([(style, text)], self._width()))

    def warn(self, text: str, style: str = WARN) -> None:
        self.put("note", wrap([(style, clip(text, 4000))], self._width(), [(style, "! ")]))

    def echo(self, text: str) -> None:
        self._last, self._echoed = "", text
        shown = clip("\n".join(_ends(text.split("\n"), 30)), ECHOED)
        self.put("user", wrap([(BOLD, shown)], self._width(), [(f"{ACCENT} {BOLD}", "› ")]))

    def show(self, event: e.Event, run: Run, step: Step | None) -> None:
        main = run.who.kind == "main"
        match event:
            case e.CallEnded(after_web=True) if not run.resident:
                self.warn(f"{run.who.label}: {_after_web(event)}")
            case e.Reasoned() if main:
                began, text = self._thought or (event.time, "")
                text += event.text
                self._thought = began, text if len(text) < 8000 else text[-2000:]
            case e.Streamed() if main:
                self._fold_thought(event.time)
                self._answer().add(event.text)
            case e.Replied() if main:
                if not self._folded and event.message.reasoning(TAGGED):
                    self.answer = None  # It had no opening tag, and so streamed as the answer.
                self._fold_thought(
                    event.time, self.answer is None and any(one.text.strip() for one in event.message.reasoning())
                )
                self._folded = False
                if self.answer is None:
                    self._answer().add(event.message.text)
                self._end_answer()
            case e.Retrying() if main:
                if self.answer and self.answer.started:
                    self.warn("that reply broke off, and does not count")
                self.answer, self._thought, self._folded = None, None, False
            case e.Heard(origin="user") if main:
                if event.text != self._echoed:
                    self.echo(event.text)
                self._echoed = ""
                if event.images:
                    self.say(f"with {count(len(event.images), 'image')}", DIM, "user")
            case e.Expanded(attachments=[_, *_]):
                self.say(f"with {listed([one_line(one.name, 60) for one in event.attachments], 8)}", DIM, "user")
            case e.Told(origin="user") if not main:
                self.put(
                    "note", wrap([(DIM, "Told "), name(run), (PLAIN, f": {clip(event.text, ECHOED)}")], self._width())
                )
            case e.TaskStarted() if step and run.resident:
                self._step(step, ACCENT)
            case e.CallEnded() if step and run.resident and (not step.child or step.child.who.kind == "colleague"):
                self._step(step, status_style(event.status))
                self.put("step", self._result(event))
            case e.Reported() if (
                not main and run.who.kind not in ("colleague", "attempt") and (step is None or step.by.resident)
            ):
                if run.base and run.base.working:
                    self._reviews.setdefault(run.base, []).append((run, step, event))
                else:
                    self._fold(run, step, event)
            case e.Compacted() if run.resident:
                self.put("step", [fit([(DIM, "● "), *prefix(run), (DIM, "compacted the conversation")], self._width())])
            case e.Checked(verdict=verdict) if main:
                self.put(
                    "step", wrap([(PLAIN, str(verdict))], self._width(), [(GOOD if verdict.passed else BAD, "● ")])
                )
                for line, tone in list(check_lines([verdict]))[1:]:
                    self.put("step", wrap([(_TONES[tone], line)], self._width(), [(PLAIN, "  ")]))
                failures = "\n".join(verdict.failures.splitlines()[:OUTPUT_ROWS])
                self.put("step", [] if verdict.passed else output_lines(failures or event.output, self._width()))
            case e.Notice():
                self.warn(event.text)
            case e.Remarked() if run.resident:
                self.warn(event.text)
            case e.TurnEnded():
                self._thought, self._folded = None, False
                self._end_answer()
                if event.status != "done":
                    reason = event.reason if event.status == "stopped" else f"{event.status}: {event.reason}"
                    self.warn(reason, BAD if event.status == "failed" else WARN)
                self.summarise(event.summary)

    def summarise(self, summary: e.Summary) -> None:
        self.say("\n".join(summary_lines(summary)), DIM, "summary")

    def greet(self, folder: Path) -> None:
        place = f"~/{folder.relative_to(Path.home())}" if Path.home() in folder.parents else str(folder)
        place = place if len(place) <= (room := self._width() - 20) else "…" + place[len(place) - room + 1 :]
        self._last = "greeting"
        self.put("greeting", wrap([(f"{ACCENT} {BOLD}", "ivralo"), (DIM, f" in {place} · /help")], self._width()))

    def divide(self, title: str) -> None:
        self.put("divider", [fit([(DIM, f"── {title} ──")], self._width())])

    def help(self, commands: Mapping[str, SlashCommand]) -> None:
        own = {word: one.about for word, one in commands.items() if not one.from_file}
        for kind, table in ("commands", own), ("keys", KEYS):
            for key, does in table.items():
                self.put(kind, wrap([(PLAIN, does)], self._width(), [(ACCENT, f"  {key:<13}")]))
        for word, one in commands.items():
            if one.from_file:
                self.put("files", [fit([(ACCENT, f"  {word:<12} "), (PLAIN, one.about)], self._width())])

    def outline(self, rows: Iterable[str]) -> None:
        """A row that is too long goes on at its own indent."""
        for row in rows:
            margin = [(PLAIN, " " * min(2 + len(row) - len(row.lstrip(" ")), self._width() // 2))]
            self.put("note", wrap([(PLAIN, row.lstrip(" "))], self._width(), margin))

    def output(self, text: str, failed: bool) -> None:
        margin = [(BAD if failed else DIM, "  │ ")]
        self.put("note", wrap([(PLAIN, text.rstrip("\n"))], self._width(), margin, margin, exact=True))

    def _fold_thought(self, now: float, stored: bool = False) -> None:
        if (self._thought or stored) and not self._folded:
            length = f" for {duration(max(1, now - self._thought[0]))}" if self._thought else ""
            self.put("step", [fit([(DIM, f"● reasoned{length} · Ctrl+O shows it")], self._width())])
            self._folded = True
        self._thought = None

    def _answer(self) -> StreamedAnswer:
        if self.answer is None:
            self._last = "" if self._last == "answer" else self._last
            self.answer = StreamedAnswer(self._width, lambda lines: self.put("answer", lines))
        return self.answer

    def _end_answer(self) -> None:
        if self.answer:
            self.answer.finish()
        self.answer = None

    def _step(self, step: Step, style: str) -> None:
        self.put("step", [step_line(step, [(style, "● ")], self._width())])

    def _fold(self, run: Run, step: Step | None, report: e.Reported) -> None:
        if step and not run.resident:
            self._step(step, status_style(report.status))
        self.put("step", [fit([*BRANCH, *fold_line(run, report)], self._width())])
        for note in _notes(run, report):
            self.put("step", wrap([note], self._width(), [*INDENT, *INDENT]))
        for review in self._reviews.pop(run, ()):
            self._fold(*review)

    def _result(self, call: e.CallEnded) -> Iterator[Line]:
        width = self._width()
        if call.after_web:
            yield from wrap([(WARN, _after_web(call))], width)
        elif call.diff:
            rows = detail_lines(call.diff, "diff", width, names=False)
            yield from islice(rows, DIFF_ROWS)
            if next(rows, None):
                yield [(DIM, "     … Ctrl+O shows the rest")]
        elif call.effect is e.Effect.RUN and call.status in ("ok", "error"):
            yield from output_lines(without_own_lines(call), width)


def _after_web(call: e.CallEnded) -> str:
    """The cause, without the lines after it, which advise the model."""
    ways_on = "/open lets you read the brief and open it yourself, and /handoff starts a clean session"
    return f"{call.text.splitlines()[0]}. {ways_on}."


def _notes(run: Run, report: e.Reported) -> Iterator[tuple[str, str]]:
    """What stands under a finished agent's line, each after its style."""
    yield from ((_TONES[tone], line) for line, tone in check_lines(report.checks))
    if report.changed and not run.resident:
        yield DIM, f"Landed: {listed(report.changed, 12)}"
    failure = [report.reason] if report.status in ("failed", "limit") else []
    yield from ((WARN, clip(text, 1000)) for text in [*failure, *unmerged_lines(report)])


def output_lines(text: str, width: int) -> list[Line]:
    rows = [row for row in text[-4000:].splitlines() if row.strip()]
    return [fit([(DIM, f"  │ {row}")], width) for row in rows[-OUTPUT_ROWS:]]


def _ends(rows: list[str], most: int) -> list[str]:
    return rows if len(rows) <= most else [*rows[: most - 6], f"[{len(rows) - most + 1:,} more lines]", *rows[-5:]]
