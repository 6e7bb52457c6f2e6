"""`test`: one look at the locked test set."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

from optimizer.audit import auditing
from optimizer.background import together, wait
from optimizer.calls import judge_all, paid_judge
from optimizer.cases.case import Case, fingerprint
from optimizer.cases.locked import read_test
from optimizer.cases.store import open_splits
from optimizer.errors import InputError, Refused
from optimizer.files import digest, now
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import Prompt
from optimizer.judge.released import Look, Release, load_release
from optimizer.judge.scores import Scorer
from optimizer.judge.spec import Spec, load_spec
from optimizer.judge.stats import Z95, Comparison, Paired, Rate, effective_counts
from optimizer.release import looks
from optimizer.search.gate import over_ceiling
from optimizer.workspace import Workspace

log = logging.getLogger(__name__)
FIRST_ALPHA = 0.1
SMALL_GAIN = 0.01  # where the prompts tie, the cases needed are for telling this much


def test(
    name: str | None = None,
    *,
    root: str | Path = ".",
    prompt: str | Path | None = None,
    run: int | None = None,
    unseen: bool = False,
) -> Look:
    """Compare the run's final prompt, or the file `prompt`, with the current one. Asking again gives the stored
    answer. `unseen` takes only cases that no look has seen, retires the others, and starts the count again."""
    workspace = Workspace.find(name, root)
    with workspace.lock("release"):
        spec, release, earlier = (
            load_spec(workspace.folder),
            load_release(workspace.folder),
            looks.read_looks(workspace),
        )
        baseline, candidate = (
            looks.baseline_of(workspace, release),
            looks.candidate_of(workspace, release, prompt, run),
        )
        if release and (release.prompt_hash, release.setup_hash) == (candidate.hash, spec.setup_hash):
            raise Refused(
                f"Nothing to test: this prompt is release v{release.version}. Next: optimize run {workspace.name}"
            )
        cases, new_groups, number = _cases(read_test(workspace, spec), earlier, unseen)
        test_hash = fingerprint(cases, sorted({*baseline.fields, *candidate.fields}))
        key = digest(baseline.hash, candidate.hash, spec.setup_hash, test_hash)
        if stored := next((look for look in earlier if look.id == key), None):
            log.info(f"This look was taken on {stored.time[:10]}. Here is its answer again.")
            return stored
        facts = {
            "id": key,
            "time": now(),
            "number": number,
            "test_hash": test_hash,
            "setup_hash": spec.setup_hash,
        }
        facts |= {"prompt": candidate.text, "prompt_hash": candidate.hash, "baseline_hash": baseline.hash}
        facts |= {"on_disk_hash": Prompt.load(workspace.prompt).hash, "run": looks.latest_run(workspace)}
        facts |= {"groups": sorted(new_groups), "restarts": new_groups == {case.group for case in cases}}
        validation = open_splits(workspace, spec)[1]
        with paid_judge(workspace, spec, "test", key) as decider:
            facts |= wait(
                _judge(decider, baseline, candidate, cases, validation, FIRST_ALPHA / 2 ** (number - 1))
            )
        look = _against_release(Look.model_validate(facts), release)
        looks.append_look(workspace, look)
        return look


def _cases(
    test_set: Sequence[Case], earlier: Sequence[Look], unseen: bool
) -> tuple[list[Case], set[str], int]:
    """The cases to judge, the groups among them that are new, and the number of this look."""
    counted, retired = looks.since_restart(earlier)
    new_groups = {case.group for case in test_set} - {group for look in earlier for group in look.groups}
    if unseen and not new_groups and not (len(earlier) > len(counted) == 1):
        raise InputError(
            "Every test case has been looked at. Add randomly chosen cases with: optimize data add"
        )
    cases = [
        case
        for case in test_set
        if (case.group in new_groups if unseen and new_groups else case.group not in retired)
    ]
    if len({case.label for case in cases}) < 2:
        raise InputError("The test needs cases of at least two labels. Add more with: optimize data add")
    if new_groups == {case.group for case in cases}:
        return cases, new_groups, 1
    return cases, new_groups, 1 + sum(look.outcome != "alone" for look in counted)


async def _judge(
    decider: Decider,
    baseline: Prompt,
    candidate: Prompt,
    cases: Sequence[Case],
    validation: Sequence[Case],
    alpha: float,
) -> dict[str, Any]:
    spec, alone = decider.spec, baseline.hash == candidate.hash
    before, after = await together(judge_all(decider, prompt, cases) for prompt in (baseline, candidate))
    results = [
        Paired(case.group, case.label, old.verdict, new.verdict)
        for case, old, new in zip(cases, before, after, strict=True)
        if not (old.skipped or new.skipped)
    ]
    if not results:
        raise InputError(f"No test case could be judged: {after[0].error or before[0].error}")
    probes, objections = (
        ({}, []) if alone else await auditing.compare(decider, baseline, candidate, validation)
    )
    comparison = Comparison(Scorer(spec), results)
    objections += filter(None, [over_ceiling(comparison, spec.policy.max_false_approvals)])
    return _conclude(comparison, alpha, alone) | {
        "skipped": len(cases) - len(results),
        "confusions": comparison.totals.astype(int).tolist(),
        "approvals": _approvals(spec, results),
        "probes": probes,
        "objections": objections,
        "settings": decider.client.backend.used,
    }


def _approvals(spec: Spec, results: Sequence[Paired]) -> list[tuple[float, float]] | None:
    if not spec.positive:
        return None
    sides = ([one for one in results if (one.label == spec.positive) == good] for good in (True, False))
    return [effective_counts([(one.group, one.after == spec.positive) for one in side]) for side in sides]


def _conclude(comparison: Comparison, alpha: float, alone: bool) -> dict[str, Any]:
    _, interval, gain = comparison.intervals()
    p_value, needed = comparison.p_value(), None
    scores = (
        f"{comparison.before:.3f} to {comparison.after:.3f} on {comparison.cases} test cases, a change of "
        f"{100 * gain.value:+.1f} points (95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    )
    if alone:
        outcome, summary = "alone", f"Tested alone: {comparison.after:.3f} on {comparison.cases} test cases "
        summary += f"(95% interval {interval.low:.3f} to {interval.high:.3f})."
    elif gain.value > 0 and p_value <= alpha:
        outcome, summary = "better", f"Better: {scores}."
    elif gain.value < 0 and comparison.p_value(-1) <= alpha:
        outcome, summary = "worse", f"Worse: {scores}."
    else:
        needed = _cases_needed(gain, alpha)
        outcome, summary = (
            "too_few",
            f"Too few cases to tell: {scores}. About {needed:,} test cases would tell.",
        )
    return {
        "outcome": outcome,
        "passed": outcome in ("alone", "better"),
        "summary": summary,
        "baseline": max(comparison.before, 0),
        "candidate": max(comparison.after, 0),
        "gain": gain,
        "interval": interval,
        "p_value": p_value,
        "alpha": alpha,
        "cases_needed": needed,
    }


def _cases_needed(gain: Rate, alpha: float) -> int:
    """For a change of the size seen to show four times in five."""
    error = max((gain.high - gain.low) / (2 * Z95), 1 / gain.cases)
    z = NormalDist().inv_cdf(0.8) - NormalDist().inv_cdf(max(alpha, 1e-12))
    return math.ceil(gain.cases * max((z * error / max(abs(gain.value), SMALL_GAIN)) ** 2, 1.5))


def _against_release(look: Look, release: Release | None) -> Look:
    """The released prompt on other settings has no rival in the look, so the release's own score stands in."""
    if look.outcome == "alone" and release and release.test and look.interval.high < release.test.candidate:
        objection = f"it scores clearly under the {release.test.candidate:.3f} of release v{release.version}"
        return look.model_copy(update={"objections": (*look.objections, objection)})
    return look
