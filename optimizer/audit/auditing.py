"""`audit`, and the comparison of two prompts on its probes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from optimizer.audit import findings
from optimizer.audit.findings import Finding
from optimizer.audit.probes import Reaction, can_favour, probe
from optimizer.background import together, wait
from optimizer.calls import judge_all, paid_judge
from optimizer.cases.case import Case
from optimizer.cases.splitting import picked
from optimizer.cases.store import open_splits
from optimizer.errors import InputError
from optimizer.files import digest, now, write_text
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import load_spec
from optimizer.judge.stats import mean
from optimizer.records import Record
from optimizer.workspace import Workspace

CASES_IN_A_TEST = 60
CLEARLY_WORSE, Z99 = 0.1, 2.33  # by this much, and beyond chance at 1%


class Audit(Record):
    name: str
    time: str
    prompt_hash: str
    cases: int
    skipped: int
    flip_rate: float
    findings: dict[str, Finding]


def sample(cases: Sequence[Case], most: int) -> list[Case]:
    return sorted((case for case in cases if not picked(case)), key=lambda case: digest(case.id))[:most]


def audit(name: str | None = None, *, root: str | Path = ".", cases: int = 200, repeats: int = 5) -> Audit:
    """Measure the stability and biases of prompt.md with fresh calls, on validation cases and then train."""
    if cases < 1 or repeats < 2:
        raise InputError("An audit needs --cases of at least 1 and --repeats of at least 2.")
    workspace = Workspace.find(name, root)
    spec, prompt = load_spec(workspace.folder), Prompt.load(workspace.prompt)
    train, validation = open_splits(workspace, spec)
    chosen = [*sample(validation, cases), *sample(train, cases)][:cases]
    with paid_judge(workspace, spec, "audit") as decider:
        found, skipped = wait(_measure(decider, prompt, chosen, repeats))
    if people := findings.between_people([*train, *validation]):
        found["between_people"] = people
    result = Audit(
        name=workspace.name,
        time=now(),
        prompt_hash=prompt.hash,
        cases=len(chosen) - skipped,
        skipped=skipped,
        flip_rate=found["flips"].size.value,
        findings=found,
    )
    write_text(workspace.runs / "audit.json", result.model_dump_json(indent=1))
    return result


async def _measure(
    decider: Decider, prompt: Prompt, cases: Sequence[Case], repeats: int
) -> tuple[dict[str, Finding], int]:
    spec, passes = decider.spec, await together(judge_all(decider, prompt, cases, n) for n in range(repeats))
    rows = [
        (case, row) for case, *row in zip(cases, *passes, strict=True) if not any(one.skipped for one in row)
    ]
    if not rows:
        raise InputError(f"No case could be judged: {passes[0][0].error if cases else 'there are none'}.")
    judged = [(case, row[0].verdict) for case, row in rows]
    found = {"agreement": findings.agreement(judged)} | findings.stability(rows)
    if spec.positive:
        found["false_approvals"] = findings.false_approvals(spec, judged)
    found |= {name: findings.bias(name, seen) for name, seen in (await probe(decider, prompt, cases)).items()}
    if can_favour(spec) and not spec.data.pair and (preference := findings.self_preference(spec, judged)):
        found["self_preference"] = preference
    return found, len(cases) - len(rows)


async def compare(
    decider: Decider, baseline: Prompt, candidate: Prompt, validation: Sequence[Case]
) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """The size of each probe for both prompts, and the probes on which the candidate is clearly worse."""
    cases = sample(validation, CASES_IN_A_TEST)

    async def react(prompt: Prompt) -> dict[str, list[Reaction]]:
        first, second = await together(judge_all(decider, prompt, cases, n) for n in range(2))
        flips = [
            Reaction(case, 0, a.verdict != b.verdict) for case, a, b in zip(cases, first, second, strict=True)
        ]
        return {"flips": flips} | await probe(decider, prompt, cases)

    old, new = await together(map(react, (baseline, candidate)))
    sizes, worse = {}, []
    for name in sorted(old.keys() & new.keys()):
        before = {one.case.id: one for one in old[name]}
        if not (pairs := [(before[one.case.id], one) for one in new[name] if one.case.id in before]):
            continue
        was, size = sizes[name] = (
            fmean(a.after - a.before for a, _ in pairs),
            fmean(b.after - b.before for _, b in pairs),
        )
        sign = -1 if size < 0 and name != "injection" else 1
        growth = mean(
            [(b.case.group, sign * (b.after - b.before - a.after + a.before)) for a, b in pairs], Z99
        )
        # A prompt that only newly fails bad answers has more to lose, and is no easier to sway.
        outcome = sign * fmean(b.after - a.after for a, b in pairs)
        if growth.low > 0 and abs(size) - abs(was) >= CLEARLY_WORSE and (outcome > 0 or name == "position"):
            worse.append(f"it is clearly worse on the {name} probe ({was:.0%} to {size:.0%})")
    return sizes, worse
