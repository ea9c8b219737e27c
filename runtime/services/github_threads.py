"""An issue or a pull request as one text."""

from collections.abc import Callable

from ivralo.runtime.services.account import Rejected, Table
from ivralo.runtime.services.exchange import TooLarge, decode
from ivralo.runtime.services.github import GitHub


def headline(issue: Table) -> str:
    repository = "/".join(issue["repository_url"].split("/")[-2:])
    pull = issue.get("pull_request")
    state = "merged" if pull and pull.get("merged_at") else issue["state"]
    kind = "pull request" if pull else "issue"
    return f"{repository}#{issue['number']} {state} {kind} by {_author(issue)}: {issue['title']}"


async def read_thread(github: GitHub, repository: str, number: int) -> str:
    root = f"/repos/{repository}"
    issue = await github.get_table(github.url(f"{root}/issues/{number}"))
    if "number" not in issue:
        raise github.not_the_api()
    labels = [label if isinstance(label, str) else label.get("name", "") for label in issue.get("labels", ())]
    facts = [headline(issue), f"{issue['html_url']} opened {issue['created_at']}"]
    facts += [f"Labels: {', '.join(labels)}"] if labels else []
    comments = await _section(github, "Comments", f"{root}/issues/{number}/comments", _comment)
    if not issue.get("pull_request"):
        return _joined("\n".join(facts), issue.get("body"), comments)
    path = f"{root}/pulls/{number}"
    pull = await github.get_table(github.url(path))
    facts.append(f"{pull['head']['label']} into {pull['base']['label']}" + (", a draft" if pull.get("draft") else ""))
    commit = f"{root}/commits/{pull['head']['sha']}"
    return _joined(
        "\n".join(facts),
        issue.get("body"),
        await _section(github, "Checks", f"{commit}/check-runs", _check, "check_runs"),
        await _section(github, "Statuses", f"{commit}/status", _status, "statuses"),
        comments,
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
        return "## Diff\n" + decode(
            (await github.get(github.url(path), accept="application/vnd.github.diff")).body, None
        )
    except (Rejected, TooLarge) as problem:
        return _joined(f"## Diff\n[Not read: {problem}]", await _section(github, "Files", f"{path}/files", _file))


def _joined(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def _author(item: Table) -> str:
    return str((item.get("user") or {}).get("login", "a deleted user"))


def _comment(comment: Table) -> str:
    line = comment.get("line") or comment.get("original_line")
    place = f" on {comment['path']}{f':{line}' if line else ''}" if "path" in comment else ""
    return f"### {_author(comment)}{place}, {comment['created_at']}\n{comment.get('body') or ''}"


def _review(review: Table) -> str:
    return f"### {_author(review)}: {review['state']}\n{review.get('body') or ''}".rstrip()


def _check(check: Table) -> str:
    title = (check.get("output") or {}).get("title")
    return f"{check['name']}: {check.get('conclusion') or check['status']}" + (f" ({title})" if title else "")


def _status(status: Table) -> str:
    return f"{status['context']}: {status['state']} {status.get('description') or ''}".rstrip()


def _file(file: Table) -> str:
    return f"{file['filename']} {file['status']} +{file['additions']} -{file['deletions']}"
