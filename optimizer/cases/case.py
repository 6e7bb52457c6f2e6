"""A labelled case, and how a row becomes one."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optimizer.cases.tables import Row
from optimizer.errors import InputError
from optimizer.files import digest
from optimizer.judge.prompt import field_name
from optimizer.judge.spec import Spec, label_key, label_text

VOTE_COLUMN = re.compile(r"(annotator|rater|reviewer|labell?er|vote|human)_?(\d+|[a-e])")


@dataclass(frozen=True, slots=True)
class Case:
    """`row` is the flat object that is stored: the fields, `id`, `label` and whatever else came with it."""

    row: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.row["id"])

    @property
    def label(self) -> str:
        return str(self.row["label"])

    @property
    def group(self) -> str:
        """Shared by all the cases that are tied together, by the user's group or by their text."""
        return str(self.row.get("_cluster") or self.row.get("group") or self.id)

    def text(self, fields: Sequence[str]) -> str:
        return "\n".join(
            "" if (value := self.row.get(name)) is None else str(value) for name in sorted(fields)
        )

    def content(self, fields: Sequence[str]) -> str:
        return digest([label_text(self.row.get(name)) for name in sorted(fields)])

    def but(self, **changes: Any) -> Case:
        return Case(self.row | changes)


def fingerprint(cases: Iterable[Case], fields: Sequence[str]) -> str:
    return digest(sorted((case.id, case.label, case.content(fields)) for case in cases))


def in_turns[T](parts: Iterable[Sequence[T]]) -> list[T]:
    """The first of each part, then the second of each, and so on."""
    return [one for turn in itertools.zip_longest(*parts) for one in turn if one is not None]


def votes_in(values: dict[str, Any], columns: Iterable[str]) -> list[str]:
    cells = [values.get(column) for column in columns]
    return [
        label_text(vote)
        for cell in cells
        for vote in (cell if isinstance(cell, list) else [cell])
        if label_key(vote)
    ]


def to_cases(rows: Sequence[Row], spec: Spec, fields: Sequence[str], path: Path) -> list[Case]:
    """The rows that have a label: one that is not blank, or a majority of votes."""
    present = dict.fromkeys(name for row in rows for name in row.values)
    columns = [name for name in map(field_name, spec.data.label) if name in present] or ["label"]
    for name in (*columns, *fields):
        if name not in present:
            wanted = spec.data.label[0] if name == "label" else name
            raise InputError(f'{path}: no column "{wanted}". It has: {", ".join(present)}.')
    voters = ["votes"] if "votes" in present else [name for name in present if VOTE_COLUMN.fullmatch(name)]
    cases = []
    for number, values in rows:
        votes = votes_in(values, columns)
        if unknown := [vote for vote in votes if label_key(vote) not in spec.label_for]:
            raise InputError(
                f'{path} row {number}: label "{unknown[0][:60]}" is not one of {", ".join(spec.labels)}. '
                "Fix the row, or add it to labels in judge.toml."
            )
        leaders = Counter(spec.label_for[label_key(vote)] for vote in votes).most_common(2)
        if not leaders or (len(leaders) == 2 and leaders[0][1] == leaders[1][1]):
            continue
        if missing := [name for name in fields if name not in values]:
            raise InputError(
                f'{path} row {number}: no "{missing[0]}", which the prompt names. Add it, even if empty.'
            )
        row = {
            name: value for name, value in values.items() if name not in (*columns, "id", "group", "votes")
        }
        row = {"id": label_text(values.get("id")), **dict(sorted(row.items())), "label": leaders[0][0]}
        if group := label_text(values.get(field_name(spec.data.group))):
            row["group"] = group
        if votes := _known(votes if len(votes) > 1 else votes_in(values, voters), spec):
            row["votes"] = votes
        cases.append(Case(row))
    return cases


def _known(votes: list[str], spec: Spec) -> list[str]:
    """The votes as labels. A spreadsheet holds them in one cell, as `pass, fail`."""
    if len(votes) == 1:
        votes = [vote.strip(" \"'") for vote in re.split("[,;|]", votes[0].strip("[]"))]
    return [spec.label_for[label_key(vote)] for vote in votes if label_key(vote) in spec.label_for]
