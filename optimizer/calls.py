"""Judging cases outside a run, with the ledger keeping every paid reply."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator

from optimizer.background import together
from optimizer.cases.case import Case
from optimizer.judge.deciding import Decider, Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Spec
from optimizer.models.account import Account
from optimizer.models.client import Client, connect
from optimizer.workspace import Workspace


@contextlib.contextmanager
def paid_judge(
    workspace: Workspace,
    spec: Spec,
    work: str,
    key: str | None = None,
    review_categories: tuple[str, ...] = (),
) -> Iterator[Decider]:
    """Work with a `key` reuses the replies of an earlier try with that key. Without one, every call is fresh."""
    with workspace.ledger() as ledger:
        account = Account(ledger, f"{work}/{key or uuid.uuid4().hex}")
        yield Decider(spec, Client(connect(spec.model), spec.concurrency, account), review_categories)


async def judge_all(
    decider: Decider, prompt: Prompt, cases: Iterable[Case], repeat: int = 0
) -> list[Verdict]:
    return await together(decider.decide(prompt, case.row, repeat) for case in cases)
