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


def explain(error: BaseException) -> str:
    """An error as one message for a person or a model. For an internal error, this also writes its traceback."""
    if isinstance(error, BaseExceptionGroup):
        # An internal error comes first, or it would leave no trace.
        internal = error.subgroup(_is_internal)
        return explain((internal or error).exceptions[0])
    if _is_internal(error):
        from ivralo.runtime.tracebacks import log_error

        # One error may reach many agents, and it gets one file.
        if "_explained" not in vars(error):
            vars(error)["_explained"] = log_error(error)
        return str(vars(error)["_explained"])
    if isinstance(error, OSError):
        return f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    return str(error)


def _is_internal(error: BaseException) -> bool:
    return not (isinstance(error, Problem | BaseExceptionGroup) or (isinstance(error, OSError) and error.strerror))
