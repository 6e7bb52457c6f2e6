"""Reading the splits that a search may see."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from optimizer.cases.case import Case
from optimizer.errors import InputError
from optimizer.files import check_size, read_text
from optimizer.judge.spec import Spec, label_key
from optimizer.records import Record
from optimizer.workspace import Workspace


class Manifest(Record):
    """splits.json: the format of the split files, and their sizes."""

    format: Literal[1] = 1
    sizes: dict[str, int] = {}


def manifest(workspace: Workspace) -> Manifest:
    path = workspace.data / "splits.json"
    try:
        return Manifest.checked(json.loads(read_text(path)), path) if path.exists() else Manifest()
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}. Restore it from git.") from None


def read_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The numbered lines of a JSON Lines file of ours."""
    check_size(path)
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield number, {**json.loads(line)}
            except ValueError, TypeError, RecursionError:
                raise InputError(
                    f"{path} line {number}: not a JSON object in UTF-8. Fix or remove the line."
                ) from None


def read_cases(path: Path, spec: Spec) -> list[Case]:
    cases: dict[str, Case] = {}
    for number, row in read_objects(path):
        if (label := spec.label_for.get(label_key(row.get("label")))) is None:
            raise InputError(
                f'{path} row {number}: label "{row.get("label")}" is not one of {", ".join(spec.labels)}. '
                "Fix the row, or add it to labels in judge.toml."
            )
        if row.get("id") is None or str(row["id"]) in cases:
            raise InputError(
                f"{path} row {number}: it needs an id of its own. Add cases with: optimize data add"
            )
        row["label"] = label
        cases[str(row["id"])] = Case(row)
    return list(cases.values())


def open_splits(workspace: Workspace, spec: Spec) -> tuple[list[Case], list[Case]]:
    """Train and validation."""
    manifest(workspace)
    return read_cases(workspace.data / "train.jsonl", spec), read_cases(
        workspace.data / "validation.jsonl", spec
    )
