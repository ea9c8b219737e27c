"""Failures that are meant to be read."""


class Problem(Exception):
    """Something went wrong, and the message names the cause and the fix. It is shown without a traceback."""


class UsageProblem(Problem):
    """A flag, setting or argument is wrong. A command that meets one exits with 2."""


class Refusal(Problem):
    """A call was understood, and a rule or a person said no."""


def sole(error: BaseException) -> BaseException:
    """The one error inside nested exception groups, or the group if it holds several."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
