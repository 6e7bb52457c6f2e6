"""How firmly the judge is right or wrong on a case.

A margin above zero is a right verdict. Its unit is the nudge that any change of wording gives, so a case near
zero flips under edits that mean nothing. A margin is never seen: it is a distribution over GRID."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
GRID = np.arange(-7.5, 12)
SHIFTS = np.array([-6, -3.5, -1.5, 0, 1.5, 3.5, 6])  # by which an edit may move a margin, besides its nudge
STILL = len(SHIFTS) // 2
SLIP = 0.03  # the chance that a verdict goes against its margin


def normal(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _landing(centres: Floats, spread: float) -> Floats:
    below = 1 / (1 + np.exp((centres[..., None] - GRID[:-1] - 0.5) / spread))
    return np.asarray(np.diff(below, prepend=0, append=1))


MOVES = _landing(SHIFTS[:, None] + GRID, 0.6)  # by shift, old margin and new margin
FIXED = _landing(np.array(6.0), 1)  # the margin of a case that an edit is about
SAYS = np.where([GRID < 0, GRID > 0], 1 - SLIP, SLIP)  # the chance of a wrong verdict and of a right one
# Before any case is judged: some errors are out of reach, and the others are mostly near misses.
FIRST = 0.27 * normal((GRID < 0) * np.exp(GRID / 2.2) + 0.5 * (GRID[0] == GRID))
FIRST += 0.73 * normal((GRID > 0) * (1 + np.exp(-GRID / 2)))


def wrong(margins: Floats) -> Floats:
    """The probability that each is an error."""
    return np.asarray((margins @ (GRID < 0)).round(9))


def fragile(margins: Floats) -> Floats:
    """The probability that each is an error or close to one."""
    return np.asarray((margins @ (GRID < 3)).round(9))
