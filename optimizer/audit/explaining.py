"""`explain`: one verdict, from raw row to final label."""

from pathlib import Path
from typing import Any

from optimizer.background import wait
from optimizer.calls import paid_judge
from optimizer.cases.store import open_splits
from optimizer.errors import InputError
from optimizer.judge.deciding import Trace, Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.released import load_release
from optimizer.judge.spec import load_spec
from optimizer.records import Record
from optimizer.workspace import Workspace


class Explanation(Record):
    name: str
    row: dict[str, Any]
    steps: tuple[
        tuple[str, Any], ...
    ]  # fields, messages, reply, parse and policy, in the order they happened
    verdict: Verdict


def explain(name: str | None, case: str, *, root: str | Path = ".") -> Explanation:
    """Judge one train or validation case afresh, and keep every stage."""
    workspace = Workspace.find(name, root)
    spec, prompt, release = (
        load_spec(workspace.folder),
        Prompt.load(workspace.prompt),
        load_release(workspace.folder),
    )
    found = next((one for part in open_splits(workspace, spec) for one in part if one.id == case), None)
    if found is None:
        raise InputError(f'No train or validation case has the id "{case}". Test cases are never opened.')
    trace: Trace = []
    with paid_judge(
        workspace, spec, "explain", None, release.review_categories if release else ()
    ) as decider:
        verdict = wait(decider.decide(prompt, found.row, trace=trace))
    return Explanation(name=workspace.name, row=found.row, steps=tuple(trace), verdict=verdict)
