"""Writing a run's steps to the ledger, and its accepted prompts to git."""

import logging
import textwrap
import time
from typing import Any

from optimizer.history import describe, scope
from optimizer.ledger import Ledger
from optimizer.records import Acceptance, Run, Step
from optimizer.workspace import Workspace

log = logging.getLogger(__name__)


class Journal:
    """The ledger is written before the branch, and a resume sets the branch from the ledger."""

    def __init__(self, workspace: Workspace, ledger: Ledger, run: Run) -> None:
        self.workspace, self.git, self.ledger, self.run = workspace, workspace.git, ledger, run
        self.stored = ledger.steps(run.id)
        self.number = 0
        self.began = time.monotonic() - run.seconds
        if not (run.first_commit and self.git.resolve(run.first_commit)):
            message = f"Start run {run.id} of {run.name}\n\nThe prompt that the run started from.\n"
            self.update(first_commit=self._commit(None, run.prompt, message))
            self.stored = []
        self.head = self.run.first_commit
        self.git.set_branch(
            run.branch, next((s.commit for s in reversed(self.stored) if s.commit), self.head)
        )

    @property
    def caught_up(self) -> bool:
        return self.number >= len(self.stored)

    def update(self, **changes: Any) -> None:
        self.run = self.run.model_copy(update=changes | {"seconds": time.monotonic() - self.began})
        self.ledger.save_run(self.run)

    def record(self, **facts: Any) -> None:
        """`facts` are the fields of a step."""
        step = Step(
            number=self.number, judge_calls=self.ledger.spend(scope(self.run), "judge").calls, **facts
        )
        old, accepted = None if self.caught_up else self.stored[self.number], step.accepted
        self.number += 1
        if old and (old.kind, old.waiting, old.accepted) == (step.kind, step.waiting, accepted):
            self.head = old.commit or self.head
            return
        if accepted:
            self.head = self._commit(self.head, accepted.prompt, self._message(step.number, accepted))
            step = step.model_copy(update={"commit": self.head})
        self.ledger.save_step(self.run.id, step)
        if accepted or old:
            self.git.set_branch(self.run.branch, self.head)
        self.stored = []
        self.update()
        log.info(describe(step))

    def _commit(self, parent: str | None, prompt: str, message: str) -> str:
        return self.git.commit_aside(parent, self.workspace.relative(self.workspace.prompt), prompt, message)

    def _message(self, number: int, accepted: Acceptance) -> str:
        count = len(accepted.edits)
        slow = any(edit.op == "slow_update" for edit in accepted.edits)
        what = "the slow update" if slow and count == 1 else f"{count} edit{'s' * (count > 1)}"
        scores = f"{accepted.before:.3f} to {accepted.after:.3f}"
        items = [f"{edit}. Reason: {edit.reason or 'none given'}" for edit in accepted.edits]
        listed = [textwrap.fill(item, 72, initial_indent="- ", subsequent_indent="  ") for item in items]
        facts = (
            f"Step {number}. Validation score ({self.run.score}): {scores}, {accepted.chance}. "
            f"Train cases seen fixed: {len(accepted.fixed)}, broken: {len(accepted.broke)}."
        )
        return "\n".join(
            [f"Accept {what}: validation {scores}", "", *listed, "", textwrap.fill(facts, 72), ""]
        )
