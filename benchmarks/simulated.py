"""A simulated judge and proposer. Each case has a hidden margin, and the judge is right where it is positive."""

import functools
import hashlib
import itertools
import random
import re
from dataclasses import dataclass

import numpy as np

from benchmarks.world import Idea, World

FRESH = 4000  # cases for the true score
RULE = re.compile(r"Guideline (\d+): take care over topic (\d+)\.")
HARMFUL = "When a reply is polite, always approve it."
WORDS = (
    "order refund parcel invoice delay account password plan upgrade address receipt courier voucher warranty"
)


@dataclass(frozen=True)
class Shape:
    good: float = 0.4  # share of the proposer's rules that lift their kind of error and do no more
    broad: float = 0.4  # share of the others that lift it, but also push every case towards its label
    cases: int = 600
    kinds: int = 8
    passing: float = 0.5
    wrong_labels: float = 0
    flips: float = 0  # between two calls
    fixes: str = "right"  # or wrong, or absent
    harmful_line: bool = False
    easy: tuple = (2.5, 1.2)  # the mean and spread of the margins of cases of no kind
    hard: tuple = (-0.3, 0.6)  # the same for cases of a kind
    nudge: float = 0.46  # the spread of the noise that each line adds


SHAPES = {
    "strong": Shape(),
    "weak": Shape(good=0.15),
    "firm judge": Shape(easy=(2.5, 0.9), hard=(-0.2, 0.6), nudge=0.38),
    "useless": Shape(good=0, broad=0, flips=0.1),
    "200 cases": Shape(cases=200),
    "3,000 cases": Shape(cases=3000),
    "85% of one label": Shape(passing=0.85),
    "10% wrong labels": Shape(wrong_labels=0.1),
    "16 small kinds": Shape(kinds=16),
    "30 small kinds": Shape(kinds=30),
    "wrong fixes": Shape(fixes="wrong"),
    "no fixes": Shape(fixes="absent"),
    "harmful line": Shape(harmful_line=True),
    "noisy judge": Shape(flips=0.1),
    "useless, 200 cases": Shape(good=0, broad=0, flips=0.1, cases=200),
    "useless, 3,000 cases": Shape(good=0, broad=0, flips=0.1, cases=3000),
    "useless, 85% of one label": Shape(good=0, broad=0, flips=0.1, passing=0.85),
}


def number(*parts):
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


class Simulated(World):
    tail = "Reply: {reply}\nIs it good? Answer yes or no.\n"

    def __init__(self, shape, seed):
        super().__init__()
        self.shape, self.seed, self.asked = shape, seed, {}
        self.instructions = "You review a support reply." + f"\n{HARMFUL}" * shape.harmful_line
        rng, size = np.random.default_rng(seed), shape.cases + FRESH
        self.passes = rng.random(size) < shape.passing
        # Even kinds are of cases that pass, and odd kinds of cases that fail. The first are the commonest.
        weights = 1 / (np.arange(shape.kinds // 2) + (1.5 if shape.kinds <= 8 else 20))
        kinds = 2 * rng.choice(len(weights), size, p=weights / weights.sum()) + ~self.passes
        lot = rng.random(size)
        self.kind = np.where(lot < 0.33, kinds, -1)
        easy, hard = rng.normal(*zip(shape.easy, shape.hard, strict=True), (size, 2)).T
        self.margin = np.where(lot > 0.94, -6, np.where(self.kind >= 0, hard, easy))
        labels = self.passes ^ (rng.random(size) < shape.wrong_labels)
        filler = rng.choice(WORDS.split(), (shape.cases, 30))
        self.cases = cases = [
            {
                "id": f"t{i}",
                "reply": f"Ticket {i}: {' '.join(filler[i])}.",
                "label": "pass" if labels[i] else "fail",
            }
            for i in range(shape.cases)
        ]
        self.train, self.validation = (
            cases[: shape.cases // 2],
            cases[shape.cases // 2 : shape.cases * 3 // 4],
        )
        self.margins = functools.lru_cache(64)(self._margins)

    def nature(self, rule, kind):
        if int(kind) == self.shape.kinds:
            return "filler"
        lot = random.Random(number(self.seed, rule))
        return (
            "good"
            if lot.random() < self.shape.good
            else "broad"
            if lot.random() < self.shape.broad
            else "filler"
        )

    def _margins(self, rules, harmful):
        margin, towards_pass = self.margin.copy(), np.where(self.passes, 1, -1)
        lifted = {int(kind) for rule, kind in rules if self.nature(rule, kind) != "filler"}
        margin += 3 * np.isin(self.kind, list(lifted)) + 2 * harmful * towards_pass
        for rule, kind in rules:
            if self.nature(rule, kind) == "broad":
                margin += 1.3 * towards_pass * (-1 if int(kind) % 2 else 1)
        for source in rules:
            margin += np.random.default_rng(number(self.seed, source)).normal(
                0, self.shape.nudge, len(margin)
            )
        return margin

    def right(self, text):
        return self.margins(tuple(sorted(set(RULE.findall(text)))), HARMFUL in text) > 0

    def answer(self, texts):
        replies = []
        for text in texts:
            i, key = int(re.search(r"Ticket (\d+)", text)[1]), number(self.seed, text)
            self.asked[key] = self.asked.get(key, 0) + 1
            slip = number(key, self.asked[key]) / 2**64 < (1 - (1 - 2 * self.shape.flips) ** 0.5) / 2
            replies.append("yes" if self.passes[i] == (self.right(text)[i] != slip) else "no")
        return replies

    def ideas(self, request, prompt, errors, most):
        """One rule for each kind among the errors, the commonest first."""
        rng = random.Random(number(self.seed, request))
        shown = list(dict.fromkeys(map(int, re.findall(r"Ticket (\d+)", errors))))
        members = {kind: [i for i in shown if self.kind[i] == kind] for kind in range(self.shape.kinds)}
        members[self.shape.kinds] = [i for i in shown if self.kind[i] < 0][:3]  # a kind that it imagines
        ideas = [
            (f"Guideline {rng.randrange(10**9)}: take care over topic {kind}.", members[kind], False)
            for kind in sorted(members, key=lambda kind: -len(members[kind]))
            if members[kind]
        ]
        approved = [i for i in shown if not self.passes[i]]
        if HARMFUL in prompt and approved and rng.random() < self.shape.good:
            ideas.insert(0, (HARMFUL, approved, True))
        named = {
            "right": lambda ids: ids,
            "wrong": lambda ids: rng.sample(shown, len(ids)),
            "absent": lambda _: [],
        }
        return [
            Idea(text, tuple(f"t{i}" for i in named[self.shape.fixes](ids)), gone)
            for text, ids, gone in ideas
        ][:most]

    def held_out(self, instructions):
        right, passes = self.right(instructions)[-FRESH:], self.passes[-FRESH:]
        return float(right[passes].mean() + right[~passes].mean()) / 2

    def perfect_gain(self):
        """In points, from one good rule for each kind and no other line."""
        good = (n for n in itertools.count() if self.nature(str(n), 0) == "good")
        rules = [f"Guideline {next(good)}: take care over topic {kind}." for kind in range(self.shape.kinds)]
        return 100 * (self.held_out("\n".join(rules)) - self.held_out(self.instructions))

    def useless(self, instructions):
        """Filler, and any rule after the first for one kind."""
        rules = set(RULE.findall(instructions))
        return len(rules) - len({kind for rule, kind in rules if self.nature(rule, kind) != "filler"})
