"""`report`: one HTML file for the morning after, and a short Markdown one for a pull request."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from optimizer import history
from optimizer.audit.auditing import Audit
from optimizer.cases.store import read_cases
from optimizer.files import digest, duration, markdown, printable, read_text, write_text
from optimizer.history import Status
from optimizer.judge.prompt import Prompt
from optimizer.judge.released import Look, load_release
from optimizer.judge.spec import load_spec
from optimizer.records import Record, Step
from optimizer.release.looks import read_looks
from optimizer.workspace import Workspace

CASES_SHOWN = 8  # of those that a patch fixed, and of those that it broke
WIDTH, HEIGHT = 720, 200


class Report(Record):
    html: str
    markdown: str
    headline: str
    next: str


def report(
    name: str | None = None, *, root: str | Path = ".", run: int | None = None, out: str | Path | None = None
) -> Report:
    """Write the report on a run. It calls no model, and shows no validation or test case."""
    workspace = Workspace.find(name, root)
    log = history.log(workspace.name, root=workspace.root, run=run)
    diff = history.diff(workspace.name, root=workspace.root, run=log.status.run)
    status, final, release = log.status, digest(diff.prompt), load_release(workspace.folder)
    with workspace.ledger() as ledger:
        record = history.find_run(ledger, workspace.name, status.run)
    look = next((one for one in reversed(read_looks(workspace)) if one.prompt_hash == final), None)
    version = release.version if release and release.prompt_hash == final else None
    headline, tone, then = _answer(status, look, version)
    audit = workspace.runs / "audit.json"
    context = {
        "status": status,
        "run": record,
        "steps": log.steps,
        "headline": headline,
        "tone": tone,
        "next": then,
        "look": look,
        "diff": diff.diff,
        "fence": "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", diff.diff))]),
        "patches": _patches(workspace, record.prompt, log.steps),
        "rejected": [
            (step.number, lost) for step in log.steps for lost in step.rejected if lost.stage != "merge"
        ],
        "chart": _chart(log.steps, status) if log.steps else None,
        "audit": Audit.model_validate_json(read_text(audit)) if audit.exists() else None,
        "final_hash": final,
    }
    html = Path(out) if out else workspace.runs / f"report-{status.run}.html"
    short = html.with_suffix(".md") if html.suffix != ".md" else html
    html = html if html != short else html.with_suffix(".html")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": duration,
        "md": markdown,
        "score": "{:.3f}".format,
        "points": lambda change: f"{100 * change:+.1f}",
    }
    for path, template in ((html, "report.html.jinja"), (short, "report.md.jinja")):
        write_text(path, printable(environment.get_template(template).render(context)) + "\n")
    return Report(html=str(html), markdown=str(short), headline=headline, next=then)


def _answer(status: Status, look: Look | None, version: int | None) -> tuple[str, str, str]:
    """Whether the gain is real, the colour to say that in, and the next command."""
    name = status.name
    if status.state != "finished":
        return (
            f"The run is {'in progress' if status.state == 'running' else 'interrupted'}.",
            "open",
            status.next,
        )
    if not status.accepted:
        return "No real gain was found. The prompt is unchanged.", "open", f"optimize label {name}"
    if look is None or look.outcome == "alone":
        return (
            "The prompt changed. Whether the gain is real is not yet tested.",
            "open",
            f"optimize test {name}",
        )
    if not look.passed:
        headline = (
            "The new prompt is worse on the test set."
            if look.outcome == "worse"
            else "The gain is not shown to be real."
        )
        return headline, "bad", f"optimize data add {name} FILE"
    headline = f"The gain is real: {100 * look.gain.value:+.1f} points on the locked test set."
    if version:
        return f"{headline} Released as v{version}.", "good", f"optimize check {name}"
    if look.objections:
        return (
            f"{headline} But {' and '.join(look.objections)}.",
            "bad",
            f"optimize test {name} --prompt MENDED",
        )
    return headline, "good", f"optimize promote {name}"


def _patches(workspace: Workspace, start: str, steps: Sequence[Step]) -> list[dict[str, Any]]:
    train = {
        case.id: case for case in read_cases(workspace.data / "train.jsonl", load_spec(workspace.folder))
    }
    fields, patches, before = Prompt(start).fields, [], start
    for step in steps:
        if accepted := step.accepted:
            cases = {
                kind: (len(ids), [train[i] for i in ids if i in train][:CASES_SHOWN])
                for kind, ids in (("fixed", accepted.fixed), ("broke", accepted.broke))
            }
            patches.append(
                {
                    "step": step,
                    "diff": history.unified(before, accepted.prompt),
                    "cases": cases,
                    "fields": fields,
                }
            )
            before = accepted.prompt
    return patches


def _chart(steps: Sequence[Step], status: Status) -> dict[str, Any]:
    """Validation score against judge calls, in the units of the drawing."""
    scores, calls = [step.standing.score for step in steps], max(status.judge_calls, 1)
    low, high = (20 * min(scores) // 1 - 1) / 20, min((20 * max(scores) // 1 + 1) / 20, 1)

    def at(count: float, score: float) -> tuple[float, float]:
        return round(WIDTH * count / calls, 1), round(HEIGHT * (high - score) / (high - low), 1)

    marks = [
        (step, *at(step.judge_calls, step.standing.score))
        for step in steps
        if step.accepted or not step.number
    ]
    return {
        "marks": marks,
        "path": f"M0 {marks[0][2]} " + " ".join(f"H{x} V{y}" for _, x, y in marks) + f" H{WIDTH}",
        "rows": [(score, at(0, score)[1]) for score in (low, (low + high) / 2, high)],
        "columns": [(round(calls * i / 4), WIDTH * i / 4) for i in range(5)],
    }
