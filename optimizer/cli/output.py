"""Writing to the terminal. Results go to standard output and progress to standard error."""

import contextlib
import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from optimizer.errors import OptimizerError
from optimizer.files import duration, printable, redact


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def note(text: str) -> None:
    print(printable(redact(text)), file=sys.stderr, flush=True)


def show[T](result: T, as_json: bool, words: Callable[[T], Iterable[str]]) -> None:
    record: Any = result
    if as_json:
        show_json(record.model_dump(mode="json"))
    else:
        print(printable("\n".join(words(result))), flush=True)


def show_json(value: object) -> None:
    """One line. Any script is readable where the output is UTF-8, and escaped elsewhere."""
    text = json.dumps(value, ensure_ascii=False)
    plain = sys.stdout.encoding.lower() == "utf-8" and text.isprintable()
    print(text if plain else json.dumps(value), flush=True)


def dollars(cost: float | None) -> str:
    return "cost unknown" if cost is None else f"${cost:.2f}"


@contextlib.contextmanager
def live_progress(name: str | None, max_seconds: float) -> Iterator[None]:
    """On a terminal, a line that follows the run in the ledger. Elsewhere the steps' own lines are enough."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from optimizer.history import status

    began = time.monotonic()
    first: dict[str, int] = {}

    def line() -> Text:
        with contextlib.suppress(OptimizerError):
            if (now := status(name)).state == "running":
                elapsed, paid = (
                    time.monotonic() - began,
                    now.judge_calls - first.setdefault("calls", now.judge_calls),
                )
                left = min(
                    max_seconds - elapsed, elapsed * (now.max_calls - now.judge_calls) / paid if paid else 1e9
                )
                parts = [
                    f"step {now.step}",
                    f"validation {now.best:.3f}" if now.best is not None else "baseline",
                ]
                parts += [f"{now.judge_calls:,} of {now.max_calls:,} calls", dollars(now.cost_usd)]
                return Text(
                    " | ".join(parts + [f"at most {duration(max(left, 0))} left"] * (left < 1e9)), "bold"
                )
        return Text("starting")

    with Live(get_renderable=line, console=Console(stderr=True), refresh_per_second=2, transient=True):
        yield
