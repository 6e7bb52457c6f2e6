"""`data add` and `data check`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from optimizer.cases import health, locked
from optimizer.cases.case import Case, to_cases
from optimizer.cases.families import kinship
from optimizer.cases.grouping import clusters
from optimizer.cases.splitting import Splits, picked, place
from optimizer.cases.tables import read_rows
from optimizer.errors import InputError
from optimizer.judge.evidence import SetAside, clean
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Spec, load_spec
from optimizer.records import Record
from optimizer.workspace import Workspace


class DataReport(Record):
    name: str
    splits: dict[str, dict[str, int]]  # cases of each label
    smallest_gain: float  # that the test set could show
    warnings: tuple[str, ...]
    ok: bool = True  # no tied cases are in different splits
    added: int = 0
    known: int = 0
    relabelled: int = 0
    unlabelled: int = 0
    kept_out: tuple[str, ...] = ()


def data_add(
    name: str | None, file: str | Path, *, root: str | Path = ".", picked: bool = False, golden: bool = False
) -> DataReport:
    """Add a file's cases. `picked` ones were chosen for the judge's errors, and go to train only;
    `golden` ones do too, and `check` demands that they stay right."""
    workspace, path = Workspace.find(name, root), Path(file)
    spec, prompt, rows = load_spec(workspace.folder), Prompt.load(workspace.prompt), read_rows(path)
    marks = {"golden": True} if golden else {"chosen": "picked"} if picked else {}
    cases = [case.but(**marks) for case in to_cases(rows, spec, prompt.fields, path)]
    if not cases:
        raise InputError(f"{path}: no row has a label.")
    return add_cases(workspace, spec, prompt.fields, cases, len(rows) - len(cases))


def add_cases(
    workspace: Workspace, spec: Spec, fields: Sequence[str], cases: Sequence[Case], unlabelled: int = 0
) -> DataReport:
    with workspace.lock("import", patience=120):
        old = locked.read_all(workspace, spec)
        new, changed = _sort_out(cases, old, fields)
        relabelled = sum(
            changed.get(case.id, case).label != case.label for part in old.values() for case in part
        )
        old = {split: [changed.get(case.id, case) for case in part] for split, part in old.items()}
        splits, kept_out = place(old, new, fields, spec.data.split_seed) if new else (old, [])
        if new or changed:
            locked.write_all(workspace, splits)
    notes = [f"{unlabelled} rows have a blank label or tied votes, and were set aside."] if unlabelled else []
    if kept_out:
        notes.append(
            f"Kept out, since they would tie one split to another: {health.some(c.id for c in kept_out)}."
        )
    counts = {"added": len(new) - len(kept_out), "known": len(cases) - len(new), "relabelled": relabelled}
    return _report(workspace, spec, fields, splits, notes).model_copy(
        update=counts | {"unlabelled": unlabelled, "kept_out": tuple(case.id for case in kept_out)}
    )


def _sort_out(
    cases: Sequence[Case], old: Splits, fields: Sequence[str]
) -> tuple[list[Case], dict[str, Case]]:
    """The cases that are new, each with an id of its own, and stored cases that changed, by id.
    A case is known by its text and label, since ids repeat and row numbers move."""
    stored = {case.id: case for part in old.values() for case in part}
    in_train = {case.id for case in old["train"]}
    unmatched: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    for case in stored.values():
        unmatched[case.content(fields), case.label][case.id] = case
    changed, rest = {}, []
    for content, case in sorted(
        ((case.content(fields), case) for case in cases), key=lambda p: (p[0], p[1].label, p[1].id)
    ):
        if twins := unmatched.get((content, case.label)):
            twin = twins.pop(case.id if case.id in twins else next(iter(twins)))
            if twin.id in in_train and (marks := _marks(case)):
                changed[twin.id] = twin.but(**marks)
        else:
            rest.append((content, case))

    new, taken, uses = [], set(stored), Counter(case.id for case in cases)
    copies: Counter[str] = Counter()
    for content, case in rest:
        before = stored.get(case.id)
        # The same id and text with another label is a correction, but a picked case may not touch held-out ones.
        if (
            before
            and (case.id in in_train or not picked(case))
            and unmatched[content, before.label].pop(case.id, None)
        ):
            changed[case.id] = before.but(label=case.label, **_marks(case))
            continue
        stem = (
            case.id
            if case.id and uses[case.id] == 1 and case.id not in taken
            else f"{case.id or 'c'}-{content[:8]}"
        )
        case_id = stem
        while case_id in taken:
            copies[stem] += 1
            case_id = f"{stem}-{copies[stem] + 1}"
        taken.add(case_id)
        new.append(case.but(id=case_id))
    return new, changed


def _marks(case: Case) -> dict[str, object]:
    return {key: case.row[key] for key in ("golden", "rationale") if case.row.get(key)}


def data_check(name: str | None = None, *, root: str | Path = ".") -> DataReport:
    """The health of the splits."""
    workspace = Workspace.find(name, root)
    spec, fields = load_spec(workspace.folder), Prompt.load(workspace.prompt).fields
    with workspace.lock("import", patience=120):
        splits = locked.read_all(workspace, spec)
    placed = [(split, case) for split, part in splits.items() for case in part]
    if not placed:
        raise InputError(
            f"{workspace.data}: no cases. Add some with: optimize data add {workspace.name} FILE"
        )
    homes: dict[int, dict[str, str]] = defaultdict(dict)
    for number, (split, case) in zip(clusters([case for _, case in placed], fields), placed, strict=True):
        homes[number][split] = case.id
    torn = [
        " ~ ".join(f"{case_id} ({split})" for split, case_id in ids.items())
        for ids in homes.values()
        if len(ids) > 1
    ]
    notes = (
        [f"Tied cases are in different splits: {health.some(torn)}. Remove one side of each."] if torn else []
    )
    return _report(workspace, spec, fields, splits, notes).model_copy(update={"ok": not torn})


def _report(
    workspace: Workspace, spec: Spec, fields: Sequence[str], splits: Splits, notes: list[str]
) -> DataReport:
    cases = [case for part in splits.values() for case in part]
    largest = Counter(case.group for case in cases).most_common(1)[0][1]
    if largest > max(len(cases) / 5, 1):
        notes.append(
            f"{largest} of {len(cases)} cases are tied together, so the splits are uneven. Check data.group."
        )
    for case in cases if spec.evidence.results else ():
        try:
            clean(case.row, spec.evidence)
        except SetAside as cause:
            notes.append(f"Case {case.id} is set aside: {cause}.")
    notes += health.too_few(splits["validation"], spec) + health.contradictions(cases, fields)
    notes += health.leaks(cases, fields) + kinship(spec.model.name, cases)
    counts = {split: Counter(case.label for case in part) for split, part in splits.items()}
    return DataReport(
        name=workspace.name,
        splits={split: {label: count[label] for label in spec.labels} for split, count in counts.items()},
        smallest_gain=health.smallest_gain(splits["test"], spec),
        warnings=tuple(notes),
    )
