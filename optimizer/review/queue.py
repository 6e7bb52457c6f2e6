"""The cases that wait for a person's label, each with how it was chosen."""

import json
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optimizer.cases import locked
from optimizer.cases.case import Case, in_turns
from optimizer.errors import InputError
from optimizer.files import digest
from optimizer.judge.prompt import field_name
from optimizer.judge.spec import Spec, label_text
from optimizer.workspace import Workspace

log = logging.getLogger(__name__)
SOURCES = ("disagreement", "review", "random", "doubt")


@dataclass(frozen=True)
class Waiting:
    case: Case
    chosen: str  # one of SOURCES
    verdict: str | None = None  # the judge's
    earlier: str | None = None  # a person's


def entries(path: Path) -> Iterator[dict[str, Any]]:
    """The lines of a file that is appended to, where a crash may have cut one short."""
    broken = 0
    with path.open("rb") as file:
        for line in filter(bytes.strip, file):
            try:
                entry = {**json.loads(line)}
            except ValueError, TypeError, RecursionError:
                broken += 1
                continue
            if entry.get("format") != 1:
                raise InputError(
                    f"{path}: not a log of this judge-optimizer. Pass a file that Judge.load(log=...) wrote."
                )
            yield entry
    if broken:
        log.warning(f"{path}: {broken} broken lines were passed over.")


def waiting(
    workspace: Workspace, spec: Spec, fields: Sequence[str], traffic: Path, done: Collection[str]
) -> list[Waiting]:
    """The sources take turns, so that a short sitting serves each."""
    with workspace.lock("import", patience=120):
        splits = locked.read_all(workspace, spec)
    known = {case.content(fields) for part in splits.values() for case in part}
    with workspace.ledger() as ledger:
        doubts = {case_id for run in ledger.runs()[-1:] for case_id in run.doubts}
    queue = [one for content, one in _logged(spec, fields, traffic).items() if content not in known]
    queue += [
        Waiting(case, "doubt", earlier=case.label)
        for case in splits["train"]
        if case.id in doubts or len(set(case.row.get("votes") or ())) > 1
    ]
    queue = sorted((one for one in queue if one.case.id not in done), key=lambda one: digest(one.case.id))
    queue = in_turns([one for one in queue if one.chosen == source] for source in SOURCES)
    # Shuffled eight at a time, or the turns would show why each case is there.
    return [queue[i] for i in sorted(range(len(queue)), key=lambda i: (i // 8, digest(queue[i].case.id, i)))]


def _logged(spec: Spec, fields: Sequence[str], traffic: Path) -> dict[str, Waiting]:
    found: dict[str, Waiting] = {}
    for entry in entries(traffic) if traffic.exists() else ():
        values = entry.get("case")
        if not isinstance(values, dict) or not values.keys() >= set(fields):
            continue
        content = Case(values).content(fields)
        row = {name: values[name] for name in (*fields, "category", "generator") if name in values}
        if group := label_text(values.get(field_name(spec.data.group))):
            row["group"] = group
        human, verdict = entry.get("human"), entry.get("verdict")
        chosen = (
            "random" if entry.get("sampled") else "disagreement" if human not in (None, verdict) else "review"
        )
        new = Waiting(Case({"id": f"log-{content[:10]}", **row}), chosen, verdict, human)
        old = found.get(content, new)
        # A case that chance picked stays a fair one, whatever else was said of it.
        found[content] = replace(
            new, chosen="random" if old.chosen == "random" else chosen, earlier=human or old.earlier
        )
    return found
