"""`judge`: verdicts for a file, by the production judge."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from optimizer.cases.tables import read_rows
from optimizer.errors import InputError, Stopped
from optimizer.judge.deciding import Verdict
from optimizer.judge.production import Judge
from optimizer.judge.spec import label_text
from optimizer.judge.stats import Rate
from optimizer.records import Record
from optimizer.workspace import Workspace

FAILURES_IN_A_ROW = 20


class Judged(Record):
    name: str
    version: int | None
    cases: int
    counts: dict[str, int]  # of each verdict
    review: int
    failed: int
    pass_rate: float | None  # as judged
    corrected_pass_rate: Rate | None  # as people would judge, by the errors measured on the test set
    verdicts: tuple[Verdict, ...] = ()


def judge(
    name: str | None,
    file: str | Path,
    *,
    root: str | Path = ".",
    concurrency: int | None = None,
    log: bool = False,
    each: Callable[[Verdict], None] | None = None,
) -> Judged:
    """Judge a file's cases. `each` gets the verdicts in order as they come; without it they are returned.
    `log` keeps those that need review, and a sample, for `label`."""
    workspace, rows = Workspace.find(name, root), read_rows(Path(file))
    served = Judge.load(workspace.folder, concurrency=concurrency, log=workspace.traffic if log else None)
    for number, values in rows:
        if missing := [field for field in served.prompt.fields if field not in values]:
            raise InputError(
                f'{file} row {number}: no "{missing[0]}", which the prompt names. It has: {", ".join(values)}.'
            )
    cases = (row.values | {"id": label_text(row.values.get("id")) or str(i)} for i, row in enumerate(rows, 1))
    kept: list[Verdict] = []
    counts: Counter[str | None] = Counter()
    review = failed = in_a_row = skipped = 0
    for verdict in served.stream(cases):
        (each or kept.append)(verdict)
        counts[verdict.verdict] += 1
        review, failed, skipped = review + verdict.review, failed + verdict.failed, skipped + verdict.skipped
        if (in_a_row := in_a_row + 1 if verdict.failed else 0) >= FAILURES_IN_A_ROW:
            raise Stopped(
                f"Stopped after {counts.total()} of {len(rows)} cases, since calls keep failing: {verdict.error}"
            )
    positive, judged = served.spec.positive, len(rows) - skipped
    return Judged(
        name=workspace.name,
        version=served.version,
        cases=len(rows),
        counts={label: counts[label] for label in served.spec.labels},
        review=review,
        failed=failed,
        pass_rate=counts[positive] / judged if positive and judged else None,
        corrected_pass_rate=served.pass_rate(counts[positive], judged),
        verdicts=tuple(kept),
    )
