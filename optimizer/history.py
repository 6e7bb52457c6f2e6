"""`status`, `log` and `diff`: what a run is doing or did, read from the ledger."""

import difflib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from optimizer.errors import InputError
from optimizer.ledger import Ledger
from optimizer.records import Record, Run, Step
from optimizer.workspace import Workspace

STOP_REASONS = {
    "no_gain": "its steps stopped paying",
    "no_errors": "it found no train error left to learn from",
    "epochs": "it used all its epochs",
    "max_calls": "it reached its limit of judge calls",
    "max_cost": "it reached its limit of money",
    "max_time": "it reached its limit of time",
}


class Status(Record):
    name: str
    run: int
    branch: str
    state: str  # running, interrupted or finished
    stop_reason: str | None
    step: int
    max_steps: int
    accepted: int
    score: str
    baseline: float | None  # on validation, as is `best`
    best: float | None
    judge_calls: int
    max_calls: int
    proposer_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    seconds: float
    skipped: dict[str, str]
    summary: str
    next: str


class Log(Record):
    status: Status
    steps: tuple[Step, ...]


class Diff(Record):
    status: Status
    diff: str
    prompt: str  # the run's final one


def scope(run: Run) -> str:
    return f"run/{run.id}"


def find_run(ledger: Ledger, name: str, number: int | None) -> Run:
    runs = {run.id: run for run in ledger.runs()}
    if not runs:
        raise InputError(f"{name} has no run yet. Start one with: optimize run {name}")
    if number is not None and number not in runs:
        raise InputError(f"{name} has no run {number}. Its runs are {', '.join(map(str, runs))}.")
    return runs[max(runs) if number is None else number]


def final_prompt(run: Run, steps: Sequence[Step]) -> str:
    return next((step.accepted.prompt for step in reversed(steps) if step.accepted), run.prompt)


def unified(before: str, after: str) -> str:
    lines = difflib.unified_diff(
        before.split("\n"), after.split("\n"), "a/prompt.md", "b/prompt.md", lineterm=""
    )
    return "\n".join(lines)


def describe(step: Step) -> str:
    stages = Counter(one.stage for one in step.rejected)
    parts = [f"accepted {len(step.accepted.edits)}"] if step.accepted else []
    parts += [f"{len(step.waiting)} waiting for the gate"] if step.waiting else []
    parts += [f"{count} lost at the {stage}" for stage, count in stages.items() if stage != "reply"]
    parts += [one.why for one in step.rejected if one.stage == "reply"]
    kind = {"baseline": " (baseline)", "slow_update": " (slow update)"}.get(step.kind, "")
    head = f"step {step.number}{kind}: validation {step.standing.score:.3f}, {step.judge_calls} judge calls"
    return "; ".join([head, *parts])


def _read(name: str | None, root: str | Path, number: int | None) -> tuple[Run, list[Step], Status]:
    workspace = Workspace.find(name, root)
    with workspace.ledger() as ledger:
        run = find_run(ledger, workspace.name, number)
        steps, latest = ledger.steps(run.id), find_run(ledger, workspace.name, None)
        judge, proposer = (ledger.spend(scope(run), role) for role in ("judge", "proposer"))
    running = not run.finished and run.id == latest.id and workspace.is_locked("run")
    state = "finished" if run.finished else "running" if running else "interrupted"
    accepted = sum(bool(step.accepted) for step in steps)
    summary, then = _outcome(run, steps, state, accepted)
    status = Status(
        name=run.name,
        run=run.id,
        branch=run.branch,
        state=state,
        stop_reason=run.stop_reason,
        step=steps[-1].number if steps else 0,
        max_steps=run.max_steps,
        accepted=accepted,
        score=run.score,
        baseline=steps[0].standing.score if steps else None,
        best=steps[-1].standing.score if steps else None,
        judge_calls=judge.calls,
        max_calls=run.max_calls,
        proposer_calls=proposer.calls,
        input_tokens=judge.input_tokens + proposer.input_tokens,
        output_tokens=judge.output_tokens + proposer.output_tokens,
        cost_usd=None if judge.unpriced or proposer.unpriced else judge.cost + proposer.cost,
        seconds=run.seconds,
        skipped=run.skipped,
        summary=summary,
        next=then,
    )
    return run, steps, status


def _outcome(run: Run, steps: Sequence[Step], state: str, accepted: int) -> tuple[str, str]:
    """What happened, and what to do next."""
    found = "No patch has been accepted."
    if accepted:
        found = (
            f"{accepted} patch{'es' * (accepted > 1)} took validation from {steps[0].standing.score:.3f} to "
            f"{steps[-1].standing.score:.3f}, which is optimistic: only the locked test can confirm it."
        )
    if state == "running":
        return f"Run {run.id} is in progress. {found}", f"optimize log {run.name}"
    if state == "interrupted":
        return (
            f"Run {run.id} was {(run.stop_reason or 'interrupted').rstrip('.')}. {found}",
            f"optimize run {run.name}",
        )
    ended = f"Run {run.id} ended because {STOP_REASONS.get(run.stop_reason or '', run.stop_reason)}."
    if accepted:
        return f"{ended} {found}", f"optimize test {run.name}"
    return (
        f"{ended} Nothing real was found: no real gain, so the prompt is unchanged.",
        f"optimize report {run.name}",
    )


def status(name: str | None = None, *, root: str | Path = ".", run: int | None = None) -> Status:
    """What a run is doing or did. The latest, unless `run` names another."""
    return _read(name, root, run)[2]


def log(name: str | None = None, *, root: str | Path = ".", run: int | None = None) -> Log:
    """Every step of a run, with what it accepted and rejected."""
    _, steps, summary = _read(name, root, run)
    return Log(status=summary, steps=tuple(steps))


def diff(name: str | None = None, *, root: str | Path = ".", run: int | None = None) -> Diff:
    """A run's final prompt against its first."""
    record, steps, summary = _read(name, root, run)
    prompt = final_prompt(record, steps)
    return Diff(status=summary, diff=unified(record.prompt, prompt), prompt=prompt)
