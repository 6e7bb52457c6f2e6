"""The ways a command can fail, each with its exit code."""


class OptimizerError(Exception):
    """Its message is one line: what went wrong, where, and what to do."""

    exit_code = 1


class Refused(OptimizerError):
    """A gate said no."""


class InputError(OptimizerError):
    """Bad input or usage. Nothing was written."""

    exit_code = 2


class Stopped(OptimizerError):
    """An endpoint or a proposer stopped the work. The same command resumes it."""

    exit_code = 3


class Unavailable(Stopped):
    """A call kept failing in a way that may pass."""


class LimitReached(OptimizerError):
    """The next call would pass a limit. The message is the limit's name."""

    exit_code = 0


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM at the command line, where Typer would turn a KeyboardInterrupt into its own exit code."""
