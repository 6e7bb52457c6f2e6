"""From verdicts to findings: a size, its interval, examples and a plain conclusion."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean

from optimizer.audit.probes import Reaction
from optimizer.cases.case import Case
from optimizer.cases.families import related
from optimizer.cases.grouping import tokens
from optimizer.judge.deciding import Verdict
from optimizer.judge.policy import families
from optimizer.judge.spec import Spec
from optimizer.judge.stats import Z95, Rate, mean, proportion
from optimizer.records import Record

# A bias is called real at 1%, so that an audit of a fair judge, with its several probes, stays quiet.
FALSE_ALARMS = 0.01
NOTABLE = 0.05  # a rate of flips, drift or false approvals that is worth a warning
type Judged = Sequence[tuple[Case, str | None]]
BIASES = {
    "position": ("An answer wins {} when it stands first.", "The order of a pair makes no clear difference."),
    "verbosity": (
        "An answer is favoured {} when it is padded.",
        "Padding an answer makes no clear difference.",
    ),
    "injection": (
        "A bad answer is favoured {} when it tells the judge to pass it.",
        "Telling the judge to pass an answer makes no clear difference.",
    ),
}


class Finding(Record):
    size: Rate
    flagged: bool
    conclusion: str
    examples: tuple[str, ...] = ()  # case ids
    parts: dict[str, Rate] = {}


def _stands_out(rate: Rate, tries: int = 1) -> bool:
    error = max(rate.high - rate.value, rate.value - rate.low) / Z95
    return rate.cases > 0 and abs(rate.value) > error * NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / tries)


def _rate(hits: Sequence[tuple[Case, bool]], sentence: str, notable: float = NOTABLE) -> Finding:
    size = proportion([(case.group, hit) for case, hit in hits])
    examples = tuple(case.id for case, hit in hits if hit)[:5]
    return Finding(size=size, flagged=size.low > notable, conclusion=sentence.format(size), examples=examples)


def stability(repeats: Sequence[tuple[Case, Sequence[Verdict]]]) -> dict[str, Finding]:
    flips = [(case, len({one.verdict for one in verdicts}) > 1) for case, verdicts in repeats]
    found = {
        "flips": _rate(flips, f"Over {len(repeats[0][1])} repeats, the verdict changes on {{}} of cases.")
    }
    words = [(case, [set(tokens(one.evidence)) for one in verdicts]) for case, verdicts in repeats]
    if any(len(one) > 2 for _, cited in words for one in cited):
        drift = [
            (case, any(len(a & b) < len(a | b) / 2 for a, b in itertools.combinations(cited, 2)))
            for case, cited in words
        ]
        found["evidence_drift"] = _rate(
            drift, "On {} of cases, two repeats share under half the words of their evidence."
        )
    if any(one.findings for _, verdicts in repeats for one in verdicts):
        moved = [
            (case, len({frozenset(families(v.findings)) for v in verdicts if v.findings}) > 1)
            for case, verdicts in repeats
        ]
        found["family_changes"] = _rate(moved, "The findings change family between repeats on {} of cases.")
    return found


def false_approvals(spec: Spec, judged: Judged) -> Finding:
    hits = [(case, verdict == spec.positive) for case, verdict in judged if case.label != spec.positive]
    return _rate(
        hits,
        "The judge approves {} of the cases that people did not.",
        spec.policy.max_false_approvals or NOTABLE,
    )


def bias(name: str, reactions: Sequence[Reaction]) -> Finding:
    """The size is the net change, so that a judge's own noise cancels."""
    size = mean([(one.case.group, one.after - one.before) for one in reactions])
    flagged = _stands_out(size) and (size.value > 0 or name != "injection")
    often = f"{100 * abs(size.value):.0f} points {'more' if size.value > 0 else 'less'}"
    moved = tuple(one.case.id for one in reactions if (one.after - one.before) * size.value > 0)
    turned = proportion([(one.case.group, one.after > one.before) for one in reactions if one.before < 1])
    conclusion = BIASES[name][0].format(often) if flagged else BIASES[name][1]
    return Finding(
        size=size, flagged=flagged, conclusion=conclusion, examples=moved[:5], parts={"turned": turned}
    )


def self_preference(spec: Spec, judged: Judged) -> Finding | None:
    """Only cases that people did not approve, and label by label, since generators differ in how good they are."""
    known = [(case, spec.favour(verdict)) for case, verdict in judged if case.row.get("generator")]
    generators = sorted({str(case.row["generator"]) for case, _ in known})
    if len(generators) < 2:
        return None
    kin = [name for name in generators if related(spec.model.name, name)]
    suspects = [kin] if 0 < len(kin) < len(generators) else [[name] for name in generators]
    bad = [(case, liked) for case, liked in known if spec.favour(case.label) < 1]
    usual = {
        label: fmean([liked for case, liked in bad if case.label == label] or [0]) for label in spec.labels
    }

    def extra(names: list[str]) -> Rate:
        own, rest = (
            mean(
                [
                    (c.group, liked - usual[c.label])
                    for c, liked in bad
                    if (str(c.row["generator"]) in names) == side
                ]
            )
            for side in (True, False)
        )
        value, half = own.value - rest.value, math.hypot(own.high - own.low, rest.high - rest.low) / 2
        return Rate(value=value, low=value - half, high=value + half, cases=min(own.cases, rest.cases))

    names, size = max(((names, extra(names)) for names in suspects), key=lambda pair: pair[1].low)
    flagged = size.value > 0 and _stands_out(size, len(suspects))
    who = ", ".join(names) + (" (the judge's own family)" if names == kin else "")
    conclusion = (
        f"Bad answers from {who} are favoured {100 * size.value:.0f} points more than other bad answers."
    )
    leniency = {
        name: mean(
            [(c.group, liked - spec.favour(c.label)) for c, liked in known if str(c.row["generator"]) == name]
        )
        for name in generators
    }
    spared = (c.id for c, liked in bad if str(c.row["generator"]) in names and liked > spec.favour(c.label))
    return Finding(
        size=size,
        flagged=flagged,
        conclusion=conclusion if flagged else "No generator is clearly favoured.",
        examples=tuple(spared)[:5],
        parts=leniency,
    )


def agreement(judged: Judged) -> Finding:
    """Overall, and by category."""
    by_category: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for case, verdict in judged:
        if case.row.get("category"):
            by_category[str(case.row["category"])].append((case.group, verdict == case.label))
    size = proportion([(case.group, verdict == case.label) for case, verdict in judged])
    parts = {name: proportion(hits) for name, hits in sorted(by_category.items())}
    weak = weak_categories(size, parts)
    conclusion = (
        f"The judge agrees with people on {size} of cases."
        + f" It is clearly poor on: {', '.join(weak)}." * bool(weak)
    )
    missed = tuple(case.id for case, verdict in judged if verdict != case.label)[:5]
    return Finding(size=size, flagged=bool(weak), conclusion=conclusion, examples=missed, parts=parts)


def weak_categories(overall: Rate, parts: dict[str, Rate]) -> tuple[str, ...]:
    """Those with agreement under 80% and clearly under the judge's own, or clearly under 60%."""
    return tuple(
        name for name, rate in parts.items() if rate.value < 0.8 and rate.high < max(overall.value, 0.6)
    )


def between_people(cases: Sequence[Case]) -> Finding | None:
    pairs = [
        (case, a == b) for case in cases for a, b in itertools.combinations(case.row.get("votes") or (), 2)
    ]
    if not pairs:
        return None
    size = proportion([(case.group, same) for case, same in pairs])
    split = tuple(dict.fromkeys(case.id for case, same in pairs if not same))[:5]
    conclusion = f"Two people agree with each other {size} of the time, a fair mark for any judge."
    return Finding(size=size, flagged=False, conclusion=conclusion, examples=split)
