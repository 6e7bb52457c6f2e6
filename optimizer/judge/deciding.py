"""The one path from a case to a verdict: clean, check, render, call, read, decide."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from optimizer.background import together
from optimizer.files import fold
from optimizer.judge import policy
from optimizer.judge.evidence import SetAside, clean
from optimizer.judge.prompt import Prompt
from optimizer.judge.reply import read_reply
from optimizer.judge.spec import Spec
from optimizer.models.client import Client

type Trace = list[tuple[str, Any]]


@dataclass(frozen=True)
class Verdict:
    verdict: str | None  # one of the labels, or None with the cause in `error`
    evidence: str = ""
    findings: tuple[dict[str, Any], ...] = ()
    error: str | None = None
    review: bool = False  # a person should look at this case
    id: str | None = None
    version: int | None = None  # of the release
    skipped: bool = False  # the model never judged it, so it is neither right nor wrong
    calls: int = 0

    @property
    def failed(self) -> bool:
        """Whether the call kept failing. Only production returns that as a result; elsewhere it stops the work."""
        return (self.error or "").startswith("failed: ")


@dataclass(frozen=True)
class Decider:
    spec: Spec
    client: Client
    review_categories: tuple[str, ...] = ()

    async def decide(
        self, prompt: Prompt, fields: Mapping[str, Any], repeat: int = 0, trace: Trace | None = None
    ) -> Verdict:
        """Each `repeat` makes calls of its own. A failed call raises: it is never a verdict."""
        trace = [] if trace is None else trace
        try:
            cleaned = clean(fields, self.spec.evidence)
        except SetAside as cause:
            trace.append(("policy", f"set aside: {cause}"))
            return Verdict(None, error=f"set aside: {cause}", review=True, skipped=True)
        trace.append(("fields", {name: cleaned.get(name) for name in prompt.fields}))
        verdict = self._checked(cleaned, trace) or await self._majority(prompt, cleaned, repeat, trace)
        doubtful = map(fold, (*self.review_categories, *self.spec.policy.review_categories))
        if fold(str(fields.get("category"))) in doubtful:
            trace.append(("policy", f"the category {fields['category']} always goes to review"))
            return replace(verdict, review=True)
        return verdict

    def _checked(self, fields: Mapping[str, Any], trace: Trace) -> Verdict | None:
        for check in self.spec.policy.checks:
            failure = policy.failure(check, fields)
            trace.append(
                ("policy", f"check failed: {failure}" if failure else f"check passed on {check.field}")
            )
            if failure:
                return Verdict(check.verdict or self.spec.negative, evidence=f"Check failed: {failure}.")
        return None

    async def _majority(
        self, prompt: Prompt, fields: Mapping[str, Any], repeat: int, trace: Trace
    ) -> Verdict:
        most = self.spec.policy.repeats
        if most == 1:
            return await self._vote(prompt, fields, (repeat, 0), trace)
        votes: list[Verdict] = []
        label, count = None, 0
        # Ask for as many votes as the leader lacks, for as long as it can still get them.
        while 0 < (lacks := most // 2 + 1 - count) <= most - len(votes):
            numbers = range(len(votes), len(votes) + lacks)
            votes += await together(self._vote(prompt, fields, (repeat, n), trace) for n in numbers)
            label, count = Counter(vote.verdict for vote in votes).most_common(1)[0]
        calls = sum(vote.calls for vote in votes)
        trace.append(("policy", f"majority of {most}: {[vote.verdict for vote in votes]}"))
        if lacks > 0:
            return Verdict(None, error=f"no majority in {most} repeats", review=True, calls=calls)
        return replace(next(vote for vote in votes if vote.verdict == label), calls=calls)

    async def _vote(self, prompt: Prompt, fields: Mapping[str, Any], repeat: object, trace: Trace) -> Verdict:
        if not self.spec.policy.both_orders:
            return await self._call(prompt, fields, repeat, trace)
        orders = (fields, policy.swapped(fields, self.spec))
        given, other = await together(self._call(prompt, order, repeat, trace) for order in orders)
        mirrored = policy.mirrored(other.verdict, self.spec)
        trace.append(("policy", f"both orders: {given.verdict} as given, {mirrored} when swapped"))
        if given.verdict is None or other.verdict is None:
            return replace(other if given.verdict else given, calls=2)
        if given.verdict == mirrored:
            return replace(given, calls=2)
        tie = self.spec.labels[2] if len(self.spec.labels) == 3 else None
        return Verdict(
            tie, given.evidence, error=None if tie else "the two orders disagree", review=True, calls=2
        )

    async def _call(self, prompt: Prompt, fields: Mapping[str, Any], repeat: object, trace: Trace) -> Verdict:
        messages = [{"role": "user", "content": prompt.render(fields)}]
        reply = await self.client.ask(messages, repeat, f"{prompt.hash} {fields.get('id', '')}")
        trace += [("messages", messages), ("reply", reply.text)]
        if reply.finish == "blocked":
            return Verdict(None, error=f"not judged: {reply.text}", review=True, skipped=True, calls=1)
        reading = read_reply(reply, self.spec, "\n".join(str(fields[name]) for name in prompt.fields))
        trace.append(("parse", reading.label or reading.error))
        label, findings = reading.label, reading.findings
        if policy.only_advisory(reading, self.spec):
            trace.append(
                ("policy", f"downgraded, since these may not block: {sorted(policy.families(findings))}")
            )
            label, findings = self.spec.positive, tuple(one | {"downgraded": True} for one in findings)
        return Verdict(label, reading.evidence, findings, reading.error, review=label is None, calls=1)
