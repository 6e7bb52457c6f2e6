"""`check`: the regression gate for CI. It never opens the test set."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from optimizer.background import wait
from optimizer.calls import judge_all, paid_judge
from optimizer.cases.case import Case
from optimizer.cases.health import some
from optimizer.cases.store import open_splits
from optimizer.errors import InputError
from optimizer.files import markdown, printable, write_text
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import MARKER, Prompt
from optimizer.judge.released import Release, load_release
from optimizer.judge.scores import Scorer
from optimizer.judge.spec import Spec, load_spec
from optimizer.judge.stats import Comparison, Paired
from optimizer.records import Record
from optimizer.workspace import Workspace

ALPHA = 0.05  # for one run of three


class Item(Record):
    name: str
    passed: bool
    detail: str


class Checked(Record):
    name: str
    passed: bool
    runs: int  # over the validation set
    items: tuple[Item, ...]
    junit: str
    summary: str


def check(
    name: str | None = None,
    *,
    root: str | Path = ".",
    offline: bool = False,
    threshold: float | None = None,
    junit: str | Path | None = None,
    summary: str | Path | None = None,
) -> Checked:
    """Judge validation and golden cases afresh, against `threshold` or else the release's verdicts.
    `offline` makes no call, and only compares the files with the release."""
    workspace = Workspace.find(name, root)
    spec, release = load_spec(workspace.folder), load_release(workspace.folder)
    if threshold is not None and (offline or not 0 <= threshold <= 1):
        raise InputError("--threshold takes a score from 0 to 1, and cannot go with --offline.")
    if not (release or offline or threshold is not None):
        raise InputError(
            f"{workspace.name} has no release to compare with. Promote one, or pass --threshold SCORE."
        )
    prompt, template = _template(workspace, release)
    items, runs = [template], 0
    if offline:
        items += _against_release(spec, prompt, release)
    elif prompt:
        train, validation = open_splits(workspace, spec)
        with paid_judge(workspace, spec, "check") as decider:
            golden = [case for case in train if case.row.get("golden")]
            judged, runs = wait(_best_of_three(decider, prompt, validation, golden, release, threshold))
        items += judged
    paths = Path(junit or workspace.runs / "check.xml"), Path(summary or workspace.runs / "check.md")
    passed = all(item.passed for item in items)
    result = Checked(
        name=workspace.name,
        passed=passed,
        runs=runs,
        items=tuple(items),
        junit=str(paths[0]),
        summary=str(paths[1]),
    )
    write_text(paths[0], _junit(result))
    write_text(paths[1], _markdown(result))
    return result


def _template(workspace: Workspace, release: Release | None) -> tuple[Prompt | None, Item]:
    try:
        prompt = Prompt.load(workspace.prompt)
    except InputError as error:
        return None, Item(name="template", passed=False, detail=str(error))
    markers = "".join(f"{closing}{name[0]}" for closing, name in MARKER.findall(prompt.text))
    if not re.fullmatch("(f/f|s/s)*", markers):
        return prompt, Item(
            name="template", passed=False, detail="a frozen or slow-update section is not closed"
        )
    return prompt, Item(name="template", passed=True, detail=f"it shows the judge {', '.join(prompt.fields)}")


def _against_release(spec: Spec, prompt: Prompt | None, release: Release | None) -> list[Item]:
    if release is None:
        return [Item(name="release", passed=False, detail="there is no release. Test and promote a prompt")]
    setup = spec.setup()
    changed = sorted(key for key in setup | release.setup if setup.get(key) != release.setup.get(key))
    same = {
        "prompt": prompt is not None and prompt.hash == release.prompt_hash,
        "policy": "policy" not in changed,
    }
    same["model and settings"] = spec.setup_hash == release.setup_hash or changed == ["policy"]
    return [
        Item(
            name=name,
            passed=passed,
            detail=f"{'as in' if passed else 'differs from'} release v{release.version}",
        )
        for name, passed in same.items()
    ]


async def _best_of_three(
    decider: Decider,
    prompt: Prompt,
    validation: Sequence[Case],
    golden: Sequence[Case],
    release: Release | None,
    threshold: float | None,
) -> tuple[list[Item], int]:
    """Each item is run until two of its runs agree."""
    votes: dict[str, list[Item]] = defaultdict(list)

    def undecided(name: str) -> bool:
        return len(votes[name]) < 2 or (
            len(votes[name]) == 2 and votes[name][0].passed != votes[name][1].passed
        )

    stored = release.verdicts if release else {}
    for repeat in range(3):
        scored = validation if undecided("validation") else []
        pinned = [case for case in golden if undecided(f"golden {case.id}")]
        verdicts = await judge_all(decider, prompt, [*scored, *pinned], repeat)
        if scored:
            judged = [
                (case, one.verdict)
                for case, one in zip(scored, verdicts, strict=False)
                if not one.skipped or case.id in stored
            ]
            votes["validation"].append(_score(decider.spec, judged, stored, threshold))
        for case, one in zip(pinned, verdicts[len(scored) :], strict=True):
            # One that the release got wrong too is still open, and no regression.
            still_open = stored.get(case.id, case.label) != case.label
            detail = (
                f"labelled {case.label}, judged {one.verdict}" + "; the release got it wrong" * still_open
            )
            name = f"golden {case.id}"
            votes[name].append(Item(name=name, passed=one.verdict == case.label or still_open, detail=detail))
    return [runs[-1] for runs in votes.values() if runs], len(votes["validation"])


def _score(
    spec: Spec,
    judged: Sequence[tuple[Case, str | None]],
    stored: dict[str, str | None],
    threshold: float | None,
) -> Item:
    scorer = Scorer(spec)
    if threshold is not None:
        score = scorer.score(scorer.table((case.label, verdict) for case, verdict in judged))
        return Item(
            name="validation", passed=score >= threshold, detail=f"score {score:.3f}, threshold {threshold:g}"
        )
    results = [
        Paired(case.group, case.label, stored[case.id], verdict)
        for case, verdict in judged
        if case.id in stored
    ]
    if not results:
        raise InputError(
            "No validation case has a verdict in the release. Promote again, or pass --threshold SCORE."
        )
    comparison = Comparison(scorer, results)
    p_value = comparison.p_value(-1)
    detail = f"score {comparison.after:.3f} against the release's {comparison.before:.3f}"
    detail += f" (p = {p_value:.2g} for a drop)"
    if broken := [case.id for case, verdict in judged if stored.get(case.id) == case.label != verdict]:
        detail += f". Newly wrong: {some(broken)}"
    return Item(name="validation", passed=comparison.gain >= 0 or p_value > ALPHA, detail=detail)


def _junit(result: Checked) -> str:
    failures = sum(not item.passed for item in result.items)
    suite = ElementTree.Element(
        "testsuite", name=result.name, tests=str(len(result.items)), failures=str(failures)
    )
    for item in result.items:
        case = ElementTree.SubElement(suite, "testcase", classname=result.name, name=printable(item.name))
        ElementTree.SubElement(case, "system-out").text = printable(item.detail)
        if not item.passed:
            ElementTree.SubElement(case, "failure", message=printable(item.detail))
    return ElementTree.tostring(suite, encoding="unicode") + "\n"


def _markdown(result: Checked) -> str:
    rows = [
        f"| {markdown(one.name)} | {'pass' if one.passed else '**fail**'} | {markdown(one.detail)} |"
        for one in result.items
    ]
    head = f"### Judge {markdown(result.name)}: {'passed' if result.passed else 'failed'}"
    return "\n".join([head, "", "| check | result | detail |", "| --- | --- | --- |", *rows, ""])
