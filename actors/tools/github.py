"""Reading and writing GitHub's issues and pull requests."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.tools.base import Context, Effect, Outcome, Tool, argument
from ivralo.actors.tools.outside import Send, as_list, check_search, in_parts
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.text import one_line

if TYPE_CHECKING:
    from ivralo.runtime.services.github.client import GitHub

_REPO = 'owner/name, or "." for this one'
_THIS_REPO = re.compile(r"(?<=repo:)\.(?!\S)")
_MOST_LISTED = 25


@frozen
class GitHubSearch(Tool):
    """Search issues and pull requests."""

    name = "github_search"
    evidence = "query"
    grants = frozenset({"github.read"})
    effect = Effect.NONE
    reads = "account"

    query: str = argument("Such as: repo:. is:issue is:open crash")
    offset: int = 0

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.github.threads import headline

        check_search(query := self.query, self.offset)
        if _THIS_REPO.search(query):
            query = _THIS_REPO.sub(await _repository(context, "."), query)
        found, total = await (await _github(context)).search(query, self.offset + _MOST_LISTED + 1)
        lines = [one_line(headline(issue), 400) for issue in found[self.offset :][:_MOST_LISTED]]
        more = self.offset + len(lines) < len(found)
        return as_list(
            context, lines, "result", self.offset, more, f"{total:,} in all." if total else "", total is not None
        )


@frozen
class GitHubRead(Tool):
    """Read an issue or a pull request, with its comments, reviews, checks and diff."""

    name = "github_read"
    grants = frozenset({"github.read"})
    effect = Effect.NONE
    reads = "account"

    repo: str = argument(_REPO)
    number: int = argument()
    offset: int = 0

    def subject(self) -> str:
        return f"{self.repo}#{self.number}" + (f" from {self.offset}" if self.offset else "")

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.github.threads import read_thread

        github, repo = await _github(context), await _repository(context, self.repo)
        return await in_parts(context, (repo, self.number), self.offset, lambda: read_thread(github, repo, self.number))


class _Post(Send[tuple[str, dict[str, str]]]):
    grants = frozenset({"github.read", "send"})

    async def deliver(self, context: Context, message: tuple[str, dict[str, str]]) -> Outcome:
        github, (path, body) = await _github(context), message
        address = str((await github.send(github.url(path), body)).get("html_url", ""))
        return Outcome(f"Posted: {address}".removesuffix(": "), "posted", outside=address)


@frozen
class GitHubComment(_Post):
    """Comment on an issue or a pull request."""

    name = "github_comment"

    repo: str = argument(_REPO)
    number: int = argument()
    body: str = argument()

    def subject(self) -> str:
        return f"{self.repo}#{self.number}"

    async def compose(self, context: Context) -> tuple[tuple[str, dict[str, str]], str]:
        if not self.body.strip():
            raise Problem("body is empty")
        repo = await _repository(context, self.repo)
        message = f"/repos/{repo}/issues/{self.number}/comments", {"body": self.body}
        return message, f"Comment on: {repo}#{self.number}\n\n{self.body}"


@frozen
class GitHubOpenIssue(_Post):
    """Open an issue."""

    name = "github_open_issue"

    repo: str = argument(_REPO)
    title: str = argument()
    body: str = ""

    async def compose(self, context: Context) -> tuple[tuple[str, dict[str, str]], str]:
        if self.title.splitlines() != [self.title] or not self.title.strip():
            raise Refusal("title must be one line of text, with no newline")
        repo = await _repository(context, self.repo)
        message = f"/repos/{repo}/issues", {"title": self.title, "body": self.body}
        return message, f"New issue in: {repo}\nTitle: {self.title}\n\n{self.body}"


async def _github(context: Context) -> GitHub:
    """It fails without a login, so that nobody is asked to approve what cannot be sent."""
    from ivralo.runtime.services.github.client import open_github

    home, address = context.checkout.home, context.settings.github.api_url
    github = await context.shared.get(open_github, lambda: open_github(home, address))
    await github.token()
    return github


async def _repository(context: Context, name: str) -> str:
    if name.strip() == ".":
        name = (await context.workspace.git.run("config", "remote.origin.url", check=False)).line
        if not name:
            raise Problem('the workspace has no remote called origin for "." to mean: write owner/name')
    return (await _github(context)).repository(name)
