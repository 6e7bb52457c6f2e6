"""When the edits that wait go to the gate. Each try costs a pass over validation, and makes the next harder."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from optimizer.search.patch import Patch

# A patch that is not full waits until its gain, summed over steps, is OVERDUE. A step that adds nothing counts more.
OVERDUE, DRY = 0.1, 2.5
SLIGHT = 0.02  # a gain under this counts less again: alone, it is often lost in validation's noise
STANDS_OUT = 0.08  # the gain that is worth a first try on 150 validation cases. More cases need less
SLOW = 1400  # verdicts, after which that grows with them: a long search gathers chance gains too
STALLED = 6  # steps that add nothing, after which a first try waits for no more company
GROWTH = 1.4  # a further first try needs this many times the gain of the last


@dataclass
class Waiting:
    validation: int  # cases
    proven: bool = False  # as the search last heard from the gate
    waited: float = 0
    dry: int = 0  # steps since one added an edit
    refused: float = 0  # the gain that was expected of what the gate last refused

    def after_step(self, queue: Patch, added: bool) -> None:
        self.dry = 0 if added else self.dry + 1
        self.waited += queue.gain * min(queue.gain / SLIGHT, 1) * (1 if added else DRY)

    def hurry(self) -> None:
        self.waited += OVERDUE

    def due(self, parts: Sequence[Patch], budget: int, verdicts: int, eager: bool) -> list[Patch]:
        """Those of the queue's parts that go now. Without `eager`, calls are too few for a slight patch."""
        full = list(takewhile(lambda part: len(part.trials) >= budget, parts))  # each builds on the last
        if self.proven:
            return full or list(parts if eager and self.waited >= OVERDUE else ())
        likely = STANDS_OUT * (150 / self.validation) ** 0.5 * max(verdicts / SLOW, 1)
        enough = max(likely if self.dry < STALLED else 0, GROWTH * self.refused)
        choices = [full, list(parts)] if full or (self.dry and eager) else []
        return next((choice for choice in choices if sum(part.gain for part in choice) >= enough), [])
