"""The `optimize` command: its entry point and exit codes."""

import atexit
import errno
import gc
import io
import logging
import signal
import sqlite3
import sys
from typing import NoReturn

from optimizer.cli.commands import app
from optimizer.cli.output import Notes, note, show_json
from optimizer.errors import InputError, Interrupted, OptimizerError, Stopped
from optimizer.files import redact

RESUME = "Run the same command to go on."


def _interrupt(*_: object) -> NoReturn:
    raise Interrupted


def _fail(message: str, code: int) -> NoReturn:
    message = " ".join(message.splitlines()) + f" {RESUME}" * (code == Stopped.exit_code)
    note(message if code == 1 else f"Error: {message}")
    if "--json" in sys.argv:
        show_json({"error": redact(message)})
    sys.exit(code)


def _skip_last_collection() -> None:
    # Converting a local model loads Triton, which lists every uncollected object as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # The collector otherwise takes two fifths of the time of loading and unloading LiteLLM.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("optimizer")
    logger.handlers, logger.propagate = [Notes()], False
    logger.setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="optimize")
    except Interrupted:
        _fail("Interrupted.", Stopped.exit_code)
    except OptimizerError as error:
        _fail(str(error), error.exit_code)
    except sqlite3.OperationalError as error:
        _fail(f"The ledger cannot be written: {error}.", Stopped.exit_code)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        _fail(
            f"{error.filename or 'A file'}: {error.strerror or error}.",
            (Stopped if full else InputError).exit_code,
        )
