import time

import pytest

from ivralo.runtime import backoff
from ivralo.runtime.services.github.client import github_login
from tests.support.github import TOKEN, issue
from tests.support.loopback import HANG_UP, Served, Site, redirect
from tests.support.outside import as_specialist
from tests.support.repository import git
from tests.support.scripted import call

READ = call("github_read", repo="acme/jobs", number=7)
COMMENT = call("github_comment", repo="acme/jobs", number=7, body="Fixed in café.\n\n@ann, please look")


@pytest.fixture(autouse=True)
def seventh(github, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_DELAY", 0.001)
    github.facts["/issues/7"] = issue(7, "Nightly job fails", "It raises IndexError.", labels=[{"name": "bug"}])


async def clerk(workspace, *steps, **options):
    return (await as_specialist(workspace, "github-clerk", *steps, **options))[0]


async def test_search_pages_through_the_results(workspace, github):
    github.found = [issue(number, f"Crash {number}") for number in range(1, 61)]
    github.found[1]["pull_request"] = {"merged_at": "2030-01-01T00:00:00Z"}
    first, last = await clerk(workspace, *(call("github_search", query="a&b", offset=at) for at in (0, 45)))
    assert first.text.startswith("60 in all.\nacme/jobs#1 open issue by ann: Crash 1\nacme/jobs#2 merged pull request")
    assert first.text.endswith("offset=25]") and first.summary == "25 results"
    assert "in all.\nacme/jobs#46 " in last.text and last.text.endswith("Crash 60")
    assert github.received[0].query["q"] == "a&b"


async def test_an_issue_comes_with_every_page_of_its_comments(workspace, github):
    comments = [{"body": f"Remark {number}.", "user": {"login": "bob"} if number else None} for number in range(45)]
    github.facts["/issues/7/comments"] = comments
    (ended,) = await clerk(workspace, READ)
    assert "Nightly job fails" in ended.text and "Labels: bug" in ended.text and "IndexError" in ended.text
    assert all(comment["body"] in ended.text for comment in comments) and "a deleted user" in ended.text
    assert "Nightly" not in ended.summary


@pytest.fixture
def pull(github):
    github.facts["/issues/7"]["pull_request"] = {}
    github.facts["/pulls/7"] = {"head": {"label": "ann:fix", "sha": "abc"}, "base": {"label": "acme:main"}}


async def test_a_pull_request_comes_with_checks_reviews_and_diff(workspace, github, pull):
    failed = {"name": "tests", "status": "completed", "conclusion": "failure", "output": {"title": "2 failed"}}
    github.diff = "--- a/jobs/nightly.py\n+    return rows[-1]\n"
    github.facts |= {
        "/commits/abc/check-runs": {"check_runs": [failed]},
        "/commits/abc/status": {"statuses": [{"context": "lint", "state": "success"}]},
        "/pulls/7/reviews": [{"user": {"login": "bob"}, "state": "CHANGES_REQUESTED", "body": "Needs a test"}],
        "/pulls/7/comments": [{"user": {"login": "bob"}, "path": "jobs/nightly.py", "line": 2, "body": "Empty rows?"}],
    }
    (ended,) = await clerk(workspace, READ)
    wanted = ["ann:fix into acme:main", "tests: failure (2 failed)", "lint: success", "bob: CHANGES_REQUESTED"]
    assert [part for part in [*wanted, "on jobs/nightly.py:2", github.diff] if part not in ended.text] == []


async def test_a_part_that_cannot_be_read_is_named_and_the_rest_is_given(workspace, github, pull):
    github.facts["/commits/abc/check-runs"] = Served({"message": "Resource not accessible"}, 403)
    github.diff = Served({"message": "The diff is too large"}, 406)
    github.facts["/pulls/7/files"] = [{"filename": "big.csv", "status": "added", "additions": 30000, "deletions": 0}]
    (ended,) = await clerk(workspace, READ)
    assert ended.status == "ok" and "## Checks\n[Not read: GitHub answered 403" in ended.text
    assert "too large" in ended.text and "big.csv added +30000 -0" in ended.text


async def test_a_server_that_gives_only_the_bare_facts(workspace, github):
    bare = {"number": 7, "title": "Fix", "pull_request": {}}
    files = [{"filename": "a.py", "patch": "+new"}]
    pull = {"head": {"ref": "fix"}}
    github.upsets = [{"items": [bare]}, bare, [{"body": "Why?"}], pull, [{}], [{}], pull, files, Served("", 201)]
    github.upsets = [upset if isinstance(upset, Served) else Served(upset) for upset in github.upsets]
    found, read, posted = await clerk(workspace, call("github_search", query="x"), READ, COMMENT)
    assert "#7 pull request" in found.text and posted.text == "Posted"
    assert [part for part in ("acme/jobs#7", "Why?", "Pull request fix", "a.py\n+new") if part not in read.text] == []


async def test_a_token_for_issues_only_still_reads_the_talk_on_a_pull_request(workspace, github, pull):
    github.facts["/pulls/7"] = Served({}, 403)
    (ended,) = await clerk(workspace, READ)
    assert "IndexError" in ended.text and "## Pull request\n[Not read: GitHub answered 403" in ended.text


@pytest.mark.parametrize("origin", ["git@127.0.0.1:acme/jobs.git", "https://me:pw@127.0.0.1:8443/acme/jobs"])
async def test_a_dot_means_the_origin_of_the_workspace(workspace, github, origin):
    git(workspace, "remote", "add", "origin", origin)
    read, _ = await clerk(workspace, call("github_read", repo=".", number=7), call("github_search", query="repo:. x"))
    assert "Nightly job fails" in read.text and github.received[-1].query["q"] == "repo:acme/jobs x"


@pytest.mark.parametrize("repo", [".", "jobs", "acme/..", "acme/jobs/../../user", "acme/jobs?x=1", "git@lab.test:a/b"])
async def test_a_repository_is_an_owner_and_a_name(workspace, github, repo):
    (ended,) = await clerk(workspace, call("github_read", repo=repo, number=7))
    assert "owner/name" in ended.text and not github.received


async def test_each_send_asks_and_is_what_the_dialog_showed(workspace, github):
    opening = call("github_open_issue", repo="acme/jobs", title="Flaky", body="Twice a week")
    ends, session = await as_specialist(workspace, "github-clerk", COMMENT, opening, allow=["github_comment"])
    _, comment, opened = session.asked
    assert comment.detail == "Comment on: acme/jobs#7\n\nFixed in café.\n\n@ann, please look"
    assert opened.detail == "New issue in: acme/jobs\nTitle: Flaky\n\nTwice a week"
    assert (comment.kind, set(comment.keys)) == ("send", {"y", "n"})
    assert github.posted == [
        ("/repos/acme/jobs/issues/7/comments", {"body": "Fixed in café.\n\n@ann, please look"}),
        ("/repos/acme/jobs/issues", {"title": "Flaky", "body": "Twice a week"}),
    ]
    assert ends[1].text == "Posted: https://github.test/acme/jobs/issues/99"


async def test_a_send_goes_where_the_dialog_said_though_the_origin_changes_meanwhile(workspace, github):
    git(workspace, "remote", "add", "origin", "git@127.0.0.1:acme/jobs")

    def answer(question):
        if question.kind == "send":
            git(workspace, "remote", "set-url", "origin", "git@127.0.0.1:other/place")
        return "y"

    await clerk(workspace, call("github_comment", repo=".", number=7, body="Hi"), answers=answer)
    assert github.posted == [("/repos/acme/jobs/issues/7/comments", {"body": "Hi"})]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (call("github_open_issue", repo="acme/jobs", title="One\nTwo"), "newline"),
        (call("github_comment", repo="acme/jobs", number=7, body=" "), "empty"),
        (call("github_comment", repo="acme/jobs", number=7, body="x" * 70_000), "at most 60,000"),
        (call("github_comment", repo="acme/jobs", number=7, body="\ud83d"), "surrogate"),
    ],
    ids=["newline", "empty", "long", "surrogate"],
)
async def test_a_bad_send_reaches_no_dialog(workspace, github, step, message):
    (ended,), session = await as_specialist(workspace, "github-clerk", step)
    assert message in ended.text and len(session.asked) == 1 and not github.received


@pytest.mark.parametrize("upset", [HANG_UP, Served("", 502), Served("<html>", 201)], ids=["cut", "502", "garbled"])
async def test_a_send_whose_outcome_is_unknown_is_not_retried(workspace, github, upset):
    github.upsets = [upset]
    (ended,) = await clerk(workspace, COMMENT)
    assert ended.status == "error" and "unknown" in ended.summary and "Do not send it again" in ended.text
    assert len(github.posted) == 1


async def test_a_send_follows_no_redirect(workspace, github):
    github.upsets = [redirect("/repos/other/place/issues/7/comments", 307)]
    (ended,) = await clerk(workspace, COMMENT)
    assert "nothing was sent" in ended.text and len(github.posted) == 1


@pytest.mark.parametrize(
    "upset",
    [
        HANG_UP,
        Served("", 503),
        Served({}, 401),
        Served({}, 429, {"retry-after": "0"}),
        Served({}, 403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1"}),
        redirect("/repos/acme/jobs/issues/7", 301),
    ],
    ids=["cut", "503", "401", "429", "403", "moved"],
)
async def test_a_read_outlasts_a_passing_upset(workspace, github, upset):
    github.upsets = [upset]
    assert "Nightly job fails" in (await clerk(workspace, READ))[0].text


async def test_a_long_rate_limit_is_told_and_holds_for_later_calls(workspace, github):
    github.upsets = [Served({}, 403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 1810)})]
    ends = await clerk(workspace, READ, READ)
    assert all("rate limit" in ended.text and "30 min" in ended.text for ended in ends)
    assert len(github.received) == 1


async def test_the_token_goes_to_no_other_server(workspace, github):
    with Site() as other:
        github.upsets = [redirect(other.url), None, Served([], headers={"link": f'<{other.url}>; rel="next"'})]
        ends = await clerk(workspace, READ, READ)
    assert all("another server" in ended.text for ended in ends) and not other.received


async def test_a_login_for_one_address_is_not_given_to_another(workspace, home, github, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    github_login(home, "https://github.elsewhere.test").save({"token": TOKEN})
    assert "`ivralo login github`" in (await clerk(workspace, READ))[0].text
    assert not github.received


@pytest.mark.parametrize("token", ["", "expired", "two\nlines"])
async def test_a_missing_or_expired_login_names_the_fix_which_works_at_once(
    workspace, home, github, monkeypatch, token
):
    monkeypatch.setenv("GITHUB_TOKEN", token)

    def log_in_and_read(seen):
        github_login(home, github.url).save({"token": TOKEN})
        return READ

    before, after = await clerk(workspace, READ, log_in_and_read)
    assert "`ivralo login github`" in before.summary and after.status == "ok"


async def test_a_login_with_more_rights_works_at_once(workspace, home, github):
    github.upsets, github.token = [Served({}, 403)], "better"

    def log_in_and_read(seen):
        github_login(home, github.url).save({"token": "better"})
        return READ

    await clerk(workspace, READ, log_in_and_read)
    assert github.received[1].headers["authorization"] == "Bearer better"


async def test_errors_say_what_is_wrong_and_keep_the_words_of_github_out_of_the_summary(workspace, github):
    github.upsets = [
        Served({"message": "THEIRS"}, 403, {"x-accepted-github-permissions": "issues=write"}),
        Served({"message": "THEIRS", "errors": [{"field": "q"}]}, 422),
        Served("<html>THEIRS"),
    ]
    steps = COMMENT, call("github_search", query="x"), READ, call("github_read", repo="acme/other", number=1)
    ends = await clerk(workspace, *steps)
    for ended, part in zip(ends, ["issues=write", "'field': 'q'", "github.api_url", "may not see"], strict=True):
        assert part in ended.text and "THEIRS" not in ended.summary
