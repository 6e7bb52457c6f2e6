"""release.json, and the look at the test set that it rests on."""

import json
from pathlib import Path
from typing import Any, Literal

from optimizer.errors import InputError
from optimizer.files import read_text
from optimizer.judge.stats import Rate
from optimizer.records import Confusion, Record


class Look(Record):
    """One line of test-looks.jsonl."""

    format: Literal[1] = 1
    id: str
    time: str
    number: int  # 1 for the first look at these cases
    outcome: Literal["better", "worse", "too_few", "alone"]
    passed: bool
    summary: str
    baseline: float
    candidate: float
    gain: Rate
    interval: Rate  # of the candidate's score
    p_value: float
    alpha: float
    cases_needed: int | None = None
    skipped: int = 0
    confusions: tuple[Confusion, Confusion]
    approvals: tuple[tuple[float, float], tuple[float, float]] | None = None  # on good and on bad cases
    probes: dict[str, tuple[float, float]] = {}  # baseline, candidate
    objections: tuple[str, ...] = ()  # what stands against promotion, beside the score
    prompt: str
    prompt_hash: str
    baseline_hash: str
    on_disk_hash: str  # of prompt.md at the time
    setup_hash: str
    settings: dict[str, Any]
    test_hash: str
    run: int | None  # the judge's latest run at the time
    restarts: bool = False  # it took only unseen cases, and retired the others
    groups: tuple[str, ...] = ()  # those that no earlier look had seen


class Release(Record):
    format: Literal[1] = 1
    version: int
    time: str
    prompt: str
    prompt_hash: str
    replaces: str  # hash of prompt.md before this release
    setup: dict[str, Any]
    setup_hash: str
    settings: dict[str, Any]  # what the calls really used
    test: Look | None
    forced: str | None = None  # the reason given for overriding the test
    review_categories: tuple[str, ...] = ()
    validation_score: float
    verdicts: dict[str, str | None]  # on validation and golden cases, by id, for `check`


def load_release(folder: Path) -> Release | None:
    path = folder / "release.json"
    if not path.exists():
        return None
    try:
        return Release.checked(json.loads(read_text(path)), path)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}. Restore it from git.") from None
