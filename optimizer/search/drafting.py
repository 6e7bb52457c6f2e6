"""Asking the proposer, and checking what it gives. It is handed train cases only."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from optimizer.background import cancel
from optimizer.errors import Stopped
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Spec
from optimizer.models.account import Account
from optimizer.records import Edit, Rejection
from optimizer.search.checks import Checks
from optimizer.search.lines import Unfit, numbered, slow_text
from optimizer.search.proposers import protocol
from optimizer.search.proposers.protocol import Json, Junk, Proposer
from optimizer.search.train import Seen

JUNK_IN_A_ROW = 4


class Drafting:
    """It keeps the rejected-edit buffer and the proposer's notes."""

    def __init__(
        self,
        proposer: Proposer,
        spec: Spec,
        checks: Checks,
        account: Account,
        brief: str,
        notes: str,
        seed: int,
    ) -> None:
        self.proposer, self.spec, self.checks, self.account = proposer, spec, checks, account
        self.brief, self.notes, self.seed = brief, notes, seed
        self.rejected: list[Rejection] = []
        self.unrecorded: list[Rejection] = []
        self.against = ""  # hash of the current prompt, or of the one at the gate
        self.junk = 0
        self.ahead: list[asyncio.Task[Json]] = []

    def reject(self, rejections: Iterable[Rejection]) -> None:
        new = [one.model_copy(update={"against": self.against}) for one in rejections]
        self.rejected += new
        self.unrecorded += new

    def request(self, task: str, step: int, prompt: Prompt, **cases: Sequence[Seen]) -> Json:
        return {
            "task": task,
            "step": step,
            "seed": self.seed,
            "model": self.spec.model.name,
            "labels": list(self.spec.labels),
            "words": self.spec.reply.words,
            "brief": self.brief,
            "lines": protocol.prompt_entries(prompt),
            **{name: protocol.case_entries(part, prompt, self.spec) for name, part in cases.items()},
            "rejected": protocol.rejected_entries(self.rejected, self.against),
            "notes": self.notes,
            "slow_update": slow_text(prompt),
            "max_chars": self.spec.search.max_edit_chars * (1 if task == "edits" else 2),
        }

    def ask_ahead(self, request: Json) -> None:
        """Start a request that will be made later, so that its reply is waiting."""
        self.ahead.append(asyncio.create_task(self.proposer.ask(request)))

    async def close(self) -> None:
        for task in self.ahead:
            await cancel(task)

    async def edits(self, request: Json, prompt: Prompt, carried: Sequence[Edit]) -> list[Edit]:
        """The edits that pass the checks: those carried over from the last step, and then the new ones."""
        passed: list[Edit] = []
        for edit in carried:
            self._admit(edit, prompt, passed)
        lines, most = numbered(prompt), len(passed) + request["max_edits"]
        for raw in (await self._ask(request)).get("edits", [])[: 4 * request["max_edits"]]:
            try:
                if len(passed) < most:
                    self._admit(protocol.read_draft(raw, lines), prompt, passed)
            except Unfit as cause:
                self.reject([Rejection(edits=(_as_written(raw),), stage="check", why=str(cause))])
        return passed

    async def slow_update(self, request: Json, prompt: Prompt) -> list[Edit]:
        passed: list[Edit] = []
        text = (await self._ask(request)).get("text", "").strip()
        if text and text != slow_text(prompt):
            self._admit(
                Edit(op="slow_update", text=text, reason="Guidance drawn from the whole epoch."),
                prompt,
                passed,
            )
        return passed

    async def update_notes(self, request: Json) -> None:
        text = (await self._ask(request | {"task": "notes"})).get("text", "").strip()
        self.notes = text[: 4 * request["max_chars"]] or self.notes

    def _admit(self, edit: Edit, prompt: Prompt, passed: list[Edit]) -> None:
        lost_here = (one for one in self.rejected if one.against == self.against)
        try:
            self.checks.check(edit, prompt, lost_here, passed)
            passed.append(edit)
        except Unfit as cause:
            short = edit.model_copy(update={"text": edit.text[:2000]})
            self.reject([Rejection(edits=(short,), stage="check", why=str(cause))])

    async def _ask(self, request: Json) -> Json:
        for part in ("errors", "correct", "fixed", "broken"):
            for case in request.get(part, ()):
                self.checks.originality.show(case["id"], "\n".join(map(str, case["fields"].values())))
        counts = request["task"] == "edits"
        try:
            reply = await self.proposer.ask(request)
        except Junk as junk:
            self.reject(
                [Rejection(edits=(), stage="reply", why=f"the proposer's reply was discarded: {junk}")]
            )
            self.junk += counts
            if counts and self.junk >= JUNK_IN_A_ROW:
                for key in junk.keys:  # so that a resume asks again
                    self.account.forget(key)
                raise Stopped(
                    f"The proposer gave {self.junk} unusable replies in a row. The last: {junk}"
                ) from None
            return {}
        self.junk = 0 if counts else self.junk
        return reply


def _as_written(raw: Any) -> Edit:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        return Edit(op=raw["op"], text=(raw.get("text") or "")[:2000])
    return Edit(op="append", text=str(raw)[:200])
