"""What a run knows about its train cases. It judges them as it needs errors, so a large file costs no more."""

import itertools
import random
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optimizer.cases.case import Case, in_turns
from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.search.judging import Judging

ERRORS_SHOWN, CORRECT_SHOWN = 24, 4
NEW_ERRORS = 8  # that a step looks for, among cases not yet judged
BATCH, MOST_A_STEP = 24, 240
# Before any is measured: flips and tries of right cases, and of wrong ones, under an edit that means nothing.
FIRST_FLIPS = ((1, 20), (1.8, 12))
Floats = NDArray[np.float64]


@dataclass
class Seen:
    """A train case with its latest verdict."""

    case: Case
    verdict: Verdict
    prompt_hash: str
    flips: float = 0  # under edits that were not about this case
    tries: float = 0
    shown: int = 0

    @property
    def wrong(self) -> bool:
        return self.verdict.verdict != self.case.label


class Train:
    """A reserve of whole groups is kept from the proposer and the screen, so that the gate may pool it."""

    def __init__(self, cases: Sequence[Case], reserve: int, seed: int, judging: Judging) -> None:
        rng = random.Random(seed)
        self.judging, self.counts = judging, Counter(case.label for case in cases)
        groups: dict[str, list[Case]] = defaultdict(list)
        for case in sorted(cases, key=lambda case: case.id):
            groups[case.group].append(case)
        self.reserve: list[Case] = []
        by_label: dict[str, list[Case]] = defaultdict(list)
        for group in rng.sample(list(groups.values()), len(groups)):
            if len(self.reserve) + len(group) <= reserve:
                self.reserve += group
            else:
                for case in group:
                    by_label[case.label].append(case)
        # The labels take turns, so that a rare label's errors are found as early as a common one's.
        self.unjudged = deque(in_turns(rng.sample(part, len(part)) for _, part in sorted(by_label.items())))
        self.seen: dict[str, Seen] = {}
        self.ever_right: set[str] = set()
        self.times_wrong: Counter[str] = Counter()
        self.rates = np.array(FIRST_FLIPS)

    def open_reserve(self) -> None:
        self.unjudged.extendleft(reversed(self.reserve))
        self.reserve = []

    def start_over(self) -> None:
        """After an edit that moves verdicts at large, the old ones say little."""
        self.unjudged.extendleft(seen.case for seen in reversed(self.seen.values()))
        self.seen = {}

    def note(self, prompt: Prompt, case: Case, verdict: Verdict) -> None:
        """Take the verdict as the case's latest."""
        old, new = self.seen.get(case.id), Seen(case, verdict, prompt.hash)
        if verdict.skipped or not verdict.calls:  # no prompt can change it
            self.seen.pop(case.id, None)
            return
        if old and old.prompt_hash == prompt.hash:
            return
        if old:
            steady = old.wrong == new.wrong
            new.flips, new.tries, new.shown = (
                (old.flips, old.tries + 1, old.shown) if steady else (0.2, 0.5, 0)
            )
        self.seen[case.id] = new
        self.tally(case, verdict)

    def tally(self, case: Case, verdict: Verdict) -> None:
        if verdict.verdict == case.label:
            self.ever_right.add(case.id)
        else:
            self.times_wrong[case.id] += 1

    def flip_rates(self, seen: Sequence[Seen], counts: Floats) -> Floats:
        """Flips and tries over all right cases and all wrong ones, with these new counts for each case.
        The rates are for cases of which nothing is known, so a case counts less the more it has been tried."""
        wrong, known = np.array([(one.wrong, one.tries) for one in seen]).T
        novel = counts / np.maximum(counts[1], 1) / (1 + known) ** 2
        return np.asarray(self.rates + np.array([novel @ (1 - wrong), novel @ wrong]))

    def note_flips(self, seen: Sequence[Seen], counts: Floats) -> None:
        self.rates = self.flip_rates(seen, counts)
        for one, flips, tries in zip(seen, *counts.tolist(), strict=True):
            one.flips, one.tries = one.flips + flips, one.tries + tries

    async def judge(self, prompt: Prompt, cases: Sequence[Case], spare: int) -> None:
        """`spare` is the number of verdicts that the limits must still leave room for."""
        self.judging.need(len(cases) + spare)
        for case, verdict in zip(cases, await self.judging.verdicts(prompt, cases), strict=True):
            self.note(prompt, case, verdict)

    async def find_errors(self, prompt: Prompt, spare: int) -> list[Seen]:
        """This prompt's errors, those that the proposer has seen least first."""
        self.judging.need(spare)
        for _ in range(MOST_A_STEP // BATCH):
            errors = self._errors()
            if not self.unjudged or (len(errors) >= ERRORS_SHOWN and not errors[NEW_ERRORS - 1].shown):
                break
            batch = list(itertools.islice(self.unjudged, BATCH))
            await self.judge(prompt, batch, spare)
            for _ in batch:
                self.unjudged.popleft()
        while stale := [one.case for one in self._errors()[:ERRORS_SHOWN] if one.prompt_hash != prompt.hash]:
            await self.judge(prompt, stale, spare)
        return self._errors()[:ERRORS_SHOWN]

    def _errors(self) -> list[Seen]:
        return sorted((seen for seen in self.seen.values() if seen.wrong), key=lambda seen: seen.shown)

    def correct(self) -> list[Seen]:
        """A few correct cases that are easily broken, the labels taking turns."""
        right = sorted((one for one in self.seen.values() if not one.wrong), key=lambda one: -one.flips)
        by_label = ([one for one in right if one.case.label == label] for label in sorted(self.counts))
        return in_turns(by_label)[:CORRECT_SHOWN]

    def doubts(self) -> tuple[str, ...]:
        """Cases that at least four prompts got wrong, and none right."""
        return tuple(i for i, n in self.times_wrong.most_common() if n >= 4 and i not in self.ever_right)[
            :200
        ]
