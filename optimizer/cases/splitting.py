"""Placing new cases in train, validation and test. A case that has a place keeps it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from optimizer.cases.case import Case
from optimizer.cases.grouping import clusters
from optimizer.files import digest

SPLITS = ("train", "validation", "test")
HELD_OUT_SHARE, HELD_OUT_MOST = 0.25, 1000
type Splits = dict[str, list[Case]]


def picked(case: Case) -> bool:
    """Whether the case was chosen for how a judge did on it. That would flatter any new prompt."""
    return (
        case.row.get("chosen") in ("disagreement", "review", "doubt", "picked")
        or case.row.get("golden") is True
    )


def place(
    old: Mapping[str, Sequence[Case]], new: Sequence[Case], fields: Sequence[str], seed: int
) -> tuple[Splits, list[Case]]:
    """All the splits, and the new cases that were kept out because they would tie one split to another."""
    home = {case.id: split for split in SPLITS for case in old[split]}
    everything = [*(case for split in SPLITS for case in old[split]), *new]
    tied: dict[int, list[Case]] = defaultdict(list)
    for number, case in zip(clusters(everything, fields), everything, strict=True):
        tied[number].append(case)

    splits: Splits = {split: [] for split in SPLITS}
    kept_out: list[Case] = []
    free = []
    for members in tied.values():
        homes = {home[case.id] for case in members if case.id in home}
        if len(homes) > 1:
            kept_out += _settle_bridge(members, home, splits)
        elif homes or any(map(picked, members)):
            split = homes.pop() if homes else "train"
            barred = [case for case in members if case.id not in home and picked(case) and split != "train"]
            kept_out += barred
            splits[split] += _named([case for case in members if case not in barred])
        else:
            free.append(members)
    _deal(free, splits, fields, seed)
    return {split: sorted(cases, key=lambda case: case.id) for split, cases in splits.items()}, kept_out


def _named(members: list[Case]) -> list[Case]:
    """The cases with the name of their cluster: the first of those that they already have."""
    names = [case.row["_cluster"] for case in members if "_cluster" in case.row]
    name = min(names) if names else digest(min(case.id for case in members))[:10]
    return [case.but(_cluster=name) for case in members]


def _settle_bridge(members: list[Case], home: dict[str, str], splits: Splits) -> list[Case]:
    """Every new case of a cluster that spans splits is kept out: any of them may be the tie."""
    for case in members:
        if case.id in home:
            splits[home[case.id]].append(case)
    return [case for case in members if case.id not in home]


def _deal(free: list[list[Case]], splits: Splits, fields: Sequence[str], seed: int) -> None:
    """In a seeded order, each cluster goes to the split that is furthest short of its labels."""
    have = {
        split: Counter(case.label for case in cases if not picked(case)) for split, cases in splits.items()
    }
    totals = sum(have.values(), Counter(case.label for members in free for case in members))
    share = min(HELD_OUT_SHARE, HELD_OUT_MOST / max(totals.total(), 1))
    shares = {"train": 1 - 2 * share, "validation": share, "test": share}

    def turn(members: list[Case]) -> tuple[int, str]:
        # Large clusters first, while there is room to even them out.
        large = len(members) if len(members) > totals.total() * share / 10 else 0
        return -large, digest(seed, min(case.content(fields) for case in members))

    for members in sorted(free, key=turn):
        labels = Counter(case.label for case in members)
        fill = {
            split: sum(
                n * (have[split][label] + n / 2) / totals[label] for label, n in sorted(labels.items())
            )
            / shares[split]
            for split in SPLITS
        }
        split = min(SPLITS, key=fill.__getitem__)
        splits[split] += _named(members)
        have[split] += labels
