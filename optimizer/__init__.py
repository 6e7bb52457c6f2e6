"""Tune an LLM judge's prompt against human labels. `Judge` serves it; `optimizer.api` has the commands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optimizer.judge.deciding import Verdict
    from optimizer.judge.production import Judge

__all__ = ["Judge", "Verdict"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without the judging code.
    if name not in __all__:
        raise AttributeError(f"module 'optimizer' has no attribute {name!r}")
    return getattr(import_module("optimizer.judge.production"), name)
