"""What is wrong with a set of cases, in words that say what to do."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from optimizer.cases.case import Case
from optimizer.judge.spec import Spec, label_key

ENOUGH_OF_A_LABEL = 10  # in validation, which is a quarter of the cases
ENOUGH_GAIN = 0.12


def some(items: Iterable[str]) -> str:
    listed = list(items)
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5} more" if len(listed) > 5 else "")


def smallest_gain(cases: Sequence[Case], spec: Spec) -> float:
    """The gain that these cases would show four times in five, if two prompts differ on 15% of them."""
    counts = Counter(case.label for case in cases).values()
    worth = (
        len(counts) ** 2 / sum(1 / n for n in counts) if cases and spec.score == "balanced" else len(cases)
    )
    return min(2.1 * math.sqrt(0.15 / worth), 1) if worth else 1


def too_few(validation: Sequence[Case], spec: Spec) -> list[str]:
    counts, gain = Counter(case.label for case in validation), smallest_gain(validation, spec)
    scarce = {label: counts[label] for label in spec.labels if counts[label] < ENOUGH_OF_A_LABEL}
    if not scarce and gain <= ENOUGH_GAIN:
        return []
    needs = [f'{4 * (ENOUGH_OF_A_LABEL - n)} more "{label}" cases' for label, n in scarce.items()]
    needs = needs or [f"{4 * math.ceil(len(validation) * ((gain / ENOUGH_GAIN) ** 2 - 1))} more cases"]
    held = ", ".join(f"{label}: {counts[label]}" for label in spec.labels)
    return [
        f"Validation has few cases ({held}): the smallest gain that it could show is about {100 * gain:.0f} points. "
        f"Label about {' and '.join(needs)}."
    ]


def contradictions(cases: Iterable[Case], fields: Sequence[str]) -> list[str]:
    same: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        same[case.content(fields)].append(case)
    torn = [
        " = ".join(case.id for case in twins[:3])
        for twins in same.values()
        if len({c.label for c in twins}) > 1
    ]
    return [f"The same case has two labels, and both were kept: {some(torn)}."] if torn else []


def giveaways(labelled: Sequence[tuple[Mapping[str, Any], str]], columns: Iterable[str]) -> list[str]:
    """Columns with few values that all but tell the label."""
    found, sample = [], labelled[:: max(len(labelled) // 5000, 1)]
    by_guessing = len(sample) - max(Counter(label for _, label in sample).values(), default=0)
    for column in columns:
        labels_by_value: dict[str, Counter[str]] = defaultdict(Counter)
        for values, label in sample:
            value = str(values.get(column))
            labels_by_value[label_key(value) if len(value) < 100 else value][label] += 1
        missed = sum(labels.total() - max(labels.values()) for labels in labels_by_value.values())
        if len(labels_by_value) <= min(len(sample) / 5, 12) and missed <= by_guessing / 4 and by_guessing:
            found.append(column)
    return found


def leaks(cases: Sequence[Case], fields: Sequence[str]) -> list[str]:
    columns = giveaways([(case.row, case.label) for case in cases], fields)
    return [
        f'The prompt shows the judge "{column}", which all but gives the label away.' for column in columns
    ]
