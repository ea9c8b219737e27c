"""An issue or a pull request as one text."""

from collections.abc import Callable

from ivralo.runtime.services.account import Rejected, Table
from ivralo.runtime.services.exchange import TooLarge, decode
from ivralo.runtime.services.github.client import GitHub


def headline(issue: Table, repository: str = "") -> str:
    address = issue.get("repository_url") or (issue.get("html_url") or "").rsplit("/", 2)[0]
    repository = "/".join(address.split("/")[-2:]) or repository
    pull = issue.get("pull_request")
    state = "merged" if pull and pull.get("merged_at") else issue.get("state")
    kind = "issue" if pull is None else "pull request"
    return _words(f"{repository}#{issue.get('number')}", state, f"{kind} by {_author(issue)}:", issue.get("title"))


async def read_thread(github: GitHub, repository: str, number: int) -> str:
    root = f"/repos/{repository}"
    issue = await github.get_table(github.url(f"{root}/issues/{number}"))
    if "number" not in issue and "title" not in issue:
        raise github.not_the_api()
    labels = [label if isinstance(label, str) else label.get("name", "") for label in issue.get("labels") or ()]
    facts = [
        headline({"number": number} | issue, repository),
        _words(issue.get("html_url"), issue.get("created_at") and f"opened {issue['created_at']}"),
        f"Labels: {', '.join(labels)}" if labels else "",
    ]
    return _joined(
        "\n".join(filter(None, facts)),
        issue.get("body"),
        await _section(github, "Comments", f"{root}/issues/{number}/comments", _comment),
        "" if issue.get("pull_request") is None else await _pull_request(github, root, number),
    )


async def _pull_request(github: GitHub, root: str, number: int) -> str:
    path = f"{root}/pulls/{number}"
    try:
        pull = await github.get_table(github.url(path))
    except Rejected as rejection:
        # A token may be allowed to read issues only.
        return f"## Pull request\n[Not read: {rejection}]"
    head, base = pull.get("head") or {}, pull.get("base") or {}
    branches = " into ".join(filter(None, (end.get("label") or end.get("ref") for end in (head, base))))
    parts = [_words("## Pull request", branches, pull.get("draft") and "(a draft)")]
    if commit := head.get("sha"):
        parts.append(await _section(github, "Checks", f"{root}/commits/{commit}/check-runs", _check, "check_runs"))
        parts.append(await _section(github, "Statuses", f"{root}/commits/{commit}/status", _status, "statuses"))
    return _joined(
        *parts,
        await _section(github, "Reviews", f"{path}/reviews", _review),
        await _section(github, "Review comments", f"{path}/comments", _comment),
        await _diff(github, path),
    )


async def _section(github: GitHub, title: str, path: str, show: Callable[[Table], str], key: str | None = None) -> str:
    try:
        items, whole = await github.listing(path, key)
    except Rejected as rejection:
        # A token is often allowed to read a pull request but not its checks.
        return f"## {title}\n[Not read: {rejection}]"
    left_out = [] if whole else [f"[Only the first {len(items):,} were read.]"]
    return "\n".join([f"## {title}", *map(show, items), *left_out]) if items else ""


async def _diff(github: GitHub, path: str) -> str:
    try:
        answer = await github.get(github.url(path), accept="application/vnd.github.diff")
        if not answer.table():
            return f"## Diff\n{decode(answer.body, None)}"
        why = "the server gives none"
    except (Rejected, TooLarge) as problem:
        why = str(problem)
    return _joined(f"## Diff\n[Not read: {why}]", await _section(github, "Files", f"{path}/files", _file))


def _joined(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def _words(*facts: object) -> str:
    """Those that the server gave."""
    return " ".join(str(fact) for fact in facts if fact)


def _with_text(heading: str, text: str | None) -> str:
    return f"{heading}\n{text or ''}".rstrip()


def _author(item: Table) -> str:
    return str((item.get("user") or {}).get("login", "a deleted user"))


def _comment(comment: Table) -> str:
    line = comment.get("line") or comment.get("original_line")
    place = comment.get("path") and f"on {comment['path']}{f':{line}' if line else ''}"
    return _with_text(_words("###", _author(comment), place, comment.get("created_at")), comment.get("body"))


def _review(review: Table) -> str:
    return _with_text(_words(f"### {_author(review)}:", review.get("state")), review.get("body"))


def _check(check: Table) -> str:
    title = (check.get("output") or {}).get("title")
    return _words(f"{check.get('name')}:", check.get("conclusion") or check.get("status"), title and f"({title})")


def _status(status: Table) -> str:
    return _words(f"{status.get('context')}:", status.get("state"), status.get("description"))


def _file(file: Table) -> str:
    size = "additions" in file and f"+{file['additions']} -{file.get('deletions', 0)}"
    return _with_text(_words(file.get("filename"), file.get("status"), size), file.get("patch"))
