"""What a run knows about its train cases. It judges them as it needs errors, so a large file costs no more."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optimizer.cases.case import Case, in_turns
from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.search import margins
from optimizer.search.judging import ROUND, Judging
from optimizer.search.margins import FIRST, SAYS, Floats, normal

ERRORS_SHOWN, CORRECT_SHOWN = 24, 4
# A step looks for WANTED errors, and for FRESH that the proposer has been shown fewer than WORN times.
WANTED, FRESH, WORN = 18, 8, 2
NAMED = 0.8  # the share of a showing that does not count against an error, if an edit names it
SOON = 2 / 3  # the share of those, with which the proposer may begin
LIKELY = 0.6  # that an older prompt's error is still one, for it to be shown
FEW = 11  # cases that are not worth a round of their own, once there are errors to show
MOST_A_STEP = 240  # cases that are judged for the first time
REFRESHED = 96  # cases judged again after an epoch that found nothing
SUSPECT, FAINT = 0.45, 0.12  # how likely an error is worth a verdict, before and after the unjudged run out
FIRST_WEIGHT = 30  # cases' worth of trust in the margins that a run starts with
SURPRISE = 0.05  # the weight of the chance that a case's margin is no longer what was thought


@dataclass
class Seen:
    """A train case with its latest verdict."""

    case: Case
    verdict: Verdict
    prompt_hash: str
    margin: Floats  # under the prompt as it now stands
    # While it stays an error: how often the proposer has been shown it, and how many edits have named it.
    shown: int = 0
    named: int = 0

    @property
    def wrong(self) -> bool:
        return self.verdict.verdict != self.case.label

    @property
    def wear(self) -> float:
        return self.shown - NAMED * min(self.named, self.shown)


def _lacking(errors: Sequence[Seen], share: float = 1) -> float:
    return max(share * WANTED - len(errors), share * FRESH - sum(one.shown < WORN for one in errors), 0)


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
        self.named_with: dict[str, set[str]] = defaultdict(set)  # by case id, over all edits so far

    def open_reserve(self) -> None:
        self.unjudged.extendleft(reversed(self.reserve))
        self.reserve = []

    def usual(self) -> dict[str, Floats]:
        """The margin of an unknown case, by label."""
        sums = dict.fromkeys(self.counts, FIRST_WEIGHT * FIRST)
        for one in self.seen.values():
            sums[one.case.label] = sums[one.case.label] + one.margin
        return {label: normal(total) for label, total in sums.items()}

    def note(self, prompt: Prompt, case: Case, verdict: Verdict, usual: Floats = FIRST) -> None:
        """Take the verdict as the case's latest."""
        old, right = self.seen.get(case.id), verdict.verdict == case.label
        if verdict.skipped or not verdict.calls:  # no prompt can change it
            self.seen.pop(case.id, None)
        elif not old or old.prompt_hash != prompt.hash:
            margin = normal((old.margin + SURPRISE * usual if old else usual) * SAYS[int(right)])
            past = (old.shown, old.named) if old and old.wrong and not right else ()
            self.seen[case.id] = Seen(case, verdict, prompt.hash, margin, *past)
            self.tally(case, verdict)

    def tally(self, case: Case, verdict: Verdict) -> None:
        if verdict.verdict == case.label:
            self.ever_right.add(case.id)
        else:
            self.times_wrong[case.id] += 1

    def name_together(self, ids: set[str]) -> None:
        """An edit takes these errors to be of one kind."""
        for case_id in ids & self.seen.keys():
            self.named_with[case_id] |= ids
            self.seen[case_id].named += 1

    def failures(self, case: Case) -> int:
        """How many further prompts have left the error as it was, if none has mended it."""
        return 0 if case.id in self.ever_right else max(self.times_wrong[case.id] - 1, 0)

    async def judge(self, prompt: Prompt, cases: Sequence[Case], spare: int) -> None:
        """`spare` is the number of verdicts that the limits must still leave room for."""
        self.judging.need(len(cases) + spare)
        usual = self.usual()
        for case, verdict in zip(cases, await self.judging.verdicts(prompt, cases), strict=True):
            self.note(prompt, case, verdict, usual[case.label])

    async def find_errors(self, prompt: Prompt, spare: int) -> tuple[list[Seen], list[Case]]:
        """Errors for the proposer, the least worn first, and cases to judge while it works."""
        self.judging.need(spare)
        left, looked = MOST_A_STEP, False
        while True:
            errors = self._suspects(prompt)[:ERRORS_SHOWN]
            sure = [one for one in errors if one.prompt_hash == prompt.hash]
            stale = [one.case for one in errors if one.prompt_hash != prompt.hash]
            most = min(left, max((self.judging.room() - spare) // 4, ROUND), 4 * _lacking(errors))
            more = max(round((most + len(stale)) / ROUND), 1) * ROUND - len(stale) if most > 0 else 0
            more = min(more, len(self.unjudged))
            if len(stale) + more <= min(FEW, len(sure) / 2) or (looked and len(sure) >= SOON * WANTED):
                return sure, []
            self.judging.need(len(stale) + more + spare)
            cases = stale + [self.unjudged.popleft() for _ in range(more)]
            likely = [one for one in errors if one.wrong and margins.wrong(one.margin) > LIKELY]
            if not _lacking(likely, SOON):
                return likely, cases
            await self.judge(prompt, cases, spare)
            left, looked = left - more, True

    async def refresh(self, prompt: Prompt, spare: int) -> None:
        """Judge again the cases that are only believed right, since a belief can hide a whole kind of error."""
        stale = [one for one in self.seen.values() if one.prompt_hash != prompt.hash]
        stale.sort(key=lambda one: -margins.fragile(one.margin))
        if self.judging.room() > REFRESHED + spare:
            await self.judge(prompt, [one.case for one in stale[:REFRESHED]], spare)

    def _suspects(self, prompt: Prompt) -> list[Seen]:
        """Errors, and cases that were judged under an older prompt and may be errors now."""
        seen, least = list(self.seen.values()), SUSPECT if self.unjudged else FAINT
        chances = margins.wrong(np.reshape([one.margin for one in seen], (-1, len(FIRST))))
        found = [
            one
            for one, chance in zip(seen, chances, strict=True)
            if chance > least and (one.wrong or one.prompt_hash != prompt.hash)
        ]
        return sorted(found or [one for one in seen if one.wrong], key=lambda one: one.wear)

    def correct(self) -> list[Seen]:
        """A few correct cases that are easily broken, the labels taking turns."""
        right = [one for one in self.seen.values() if not one.wrong]
        right.sort(key=lambda one: -margins.fragile(one.margin))
        by_label = ([one for one in right if one.case.label == label] for label in sorted(self.counts))
        return in_turns(by_label)[:CORRECT_SHOWN]

    def doubts(self) -> tuple[str, ...]:
        """Cases that at least four prompts got wrong, and none right."""
        return tuple(i for i, n in self.times_wrong.most_common() if n >= 4 and i not in self.ever_right)[
            :200
        ]
