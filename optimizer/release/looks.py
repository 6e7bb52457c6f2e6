"""test-looks.jsonl, and which prompts a look or a promotion is about."""

from collections.abc import Sequence
from pathlib import Path

from optimizer import history
from optimizer.cases.store import read_objects
from optimizer.files import read_text, write_text
from optimizer.judge.prompt import Prompt
from optimizer.judge.released import Look, Release
from optimizer.workspace import Workspace


def read_looks(workspace: Workspace) -> list[Look]:
    rows = read_objects(workspace.looks) if workspace.looks.exists() else ()
    return [Look.checked(row, f"{workspace.looks} line {number}") for number, row in rows]


def append_look(workspace: Workspace, look: Look) -> None:
    earlier = read_text(workspace.looks).rstrip() if workspace.looks.exists() else ""
    write_text(workspace.looks, f"{earlier}\n{look.model_dump_json()}\n".lstrip())


def since_restart(looks: Sequence[Look]) -> tuple[Sequence[Look], set[str]]:
    """The looks that count against the next one, and the groups that earlier looks used up."""
    start = max((i for i, look in enumerate(looks) if look.restarts), default=0)
    return looks[start:], {group for look in looks[:start] for group in look.groups}


def latest_run(workspace: Workspace) -> int | None:
    with workspace.ledger() as ledger:
        return max((run.id for run in ledger.runs()), default=None)


def baseline_of(workspace: Workspace, release: Release | None) -> Prompt:
    """The prompt in production."""
    return Prompt(release.prompt, "release.json") if release else Prompt.load(workspace.prompt)


def candidate_of(
    workspace: Workspace, release: Release | None, file: str | Path | None, run: int | None
) -> Prompt:
    """The file, or the run's final prompt. Where the latest run has nothing new, prompt.md."""
    if file:
        return Prompt.load(Path(file))
    if run is not None or latest_run(workspace):
        result = history.diff(workspace.name, root=workspace.root, run=run)
        if run is not None or (result.status.accepted and not (release and release.prompt == result.prompt)):
            return Prompt(result.prompt, result.status.branch)
    return Prompt.load(workspace.prompt)
