"""`run`: set a search up, or take up the one that was interrupted."""

import logging
from dataclasses import dataclass
from pathlib import Path

from optimizer import history
from optimizer.background import wait
from optimizer.cases import health
from optimizer.cases.case import Case, fingerprint
from optimizer.cases.families import kinship
from optimizer.cases.store import open_splits
from optimizer.errors import InputError, OptimizerError
from optimizer.files import digest, now, read_text
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import MAX_PROMPT_BYTES, Prompt
from optimizer.judge.scores import Scorer
from optimizer.judge.spec import Spec, load_spec
from optimizer.ledger import Ledger
from optimizer.models.account import Account
from optimizer.models.base import Backend
from optimizer.models.client import Client, connect
from optimizer.records import Run
from optimizer.search import budget, proposers
from optimizer.search.checks import Checks
from optimizer.search.copying import Originality
from optimizer.search.drafting import Drafting
from optimizer.search.gate import Gate
from optimizer.search.journal import Journal
from optimizer.search.judging import Judging
from optimizer.search.loop import Loop
from optimizer.search.patch import Patch
from optimizer.search.screen import Screen
from optimizer.search.train import Train
from optimizer.search.waiting import Waiting
from optimizer.workspace import Workspace

log = logging.getLogger(__name__)
MOST_RESERVED = 300  # train cases kept for the gate to pool


@dataclass(frozen=True)
class Inputs:
    spec: Spec
    prompt: Prompt
    brief: str
    train: list[Case]
    validation: list[Case]

    @classmethod
    def load(cls, workspace: Workspace) -> Inputs:
        spec, prompt, brief = (
            load_spec(workspace.folder),
            Prompt.load(workspace.prompt),
            workspace.folder / "brief.md",
        )
        train, validation = open_splits(workspace, spec)
        for name, cases in (("train", train), ("validation", validation)):
            if len({case.label for case in cases}) < 2:
                advice = " ".join(health.too_few(validation, spec))
                raise InputError(
                    f"{workspace.data / name}.jsonl needs cases of at least two labels. {advice}".strip()
                )
            if lacking := next((case for case in cases if not case.row.keys() >= set(prompt.fields)), None):
                missing = next(field for field in prompt.fields if field not in lacking.row)
                raise InputError(
                    f'{workspace.prompt} names "{missing}", which case {lacking.id} of {name} lacks.'
                )
        return cls(
            spec, prompt, read_text(brief, MAX_PROMPT_BYTES) if brief.exists() else "", train, validation
        )

    def hashes(self) -> dict[str, str]:
        return {
            "the prompt": self.prompt.hash,
            "the model or its settings": self.spec.setup_hash,
            "the cases or their labels": digest(
                [fingerprint(part, self.prompt.fields) for part in (self.train, self.validation)]
            ),
            "the proposer": digest(proposers.model_of(self.spec).identity(), self.brief),
            "the search settings": digest(
                self.spec.search.model_dump(exclude={"max_calls", "max_cost"}, exclude_defaults=True)
            ),
        }


def run(
    name: str | None = None,
    *,
    root: str | Path = ".",
    max_calls: int | None = None,
    max_cost: float | None = None,
    max_time: float | str | None = None,
    concurrency: int | None = None,
    seed: int | None = None,
) -> history.Status:
    """Search for a better prompt. `max_time` is seconds, or text such as `8h`.
    An interrupted run is resumed, with its own seed and limits unless others are given."""
    workspace, seconds = Workspace.find(name, root), budget.seconds(max_time)
    budget.check_limits(max_calls, max_cost, concurrency)
    with workspace.lock("run"), workspace.ledger() as ledger:
        inputs = Inputs.load(workspace)
        spec, record = inputs.spec, _new_or_resumed(workspace, ledger, inputs, seed)
        calls, cost = max_calls or record.max_calls, max_cost or record.max_cost
        for warning in budget.warnings(spec, inputs.validation, calls) + kinship(
            spec.model.name, inputs.train
        ):
            log.warning(warning)
        judge, proposer = connect(spec.model), proposers.backend(spec, workspace.root)
        account = Account(
            ledger, history.scope(record), calls, budget.money(cost, [judge, proposer]), seconds
        )
        workspace.git.ensure_repository()
        loop = _assemble(workspace, inputs, record, account, judge, proposer, concurrency or spec.concurrency)
        loop.judging.planned_calls = record.max_calls if loop.journal.stored else calls
        loop.journal.update(max_calls=calls, max_cost=cost, stop_reason=None)
        wait(_search(loop, judge))
    return history.status(workspace.name, root=workspace.root, run=record.id)


def dry_run(
    name: str | None = None,
    *,
    root: str | Path = ".",
    max_calls: int | None = None,
    max_cost: float | None = None,
) -> budget.Estimate:
    """What a run would cost. It calls no model."""
    workspace = Workspace.find(name, root)
    budget.check_limits(max_calls, max_cost, None)
    inputs = Inputs.load(workspace)
    search = inputs.spec.search
    limits = max_calls or search.max_calls, max_cost or search.max_cost
    return budget.estimate(
        workspace.name, inputs.spec, inputs.prompt, inputs.train, inputs.validation, *limits
    )


def _new_or_resumed(workspace: Workspace, ledger: Ledger, inputs: Inputs, seed: int | None) -> Run:
    runs, hashes, search = ledger.runs(), inputs.hashes(), inputs.spec.search
    if runs and not (last := runs[-1]).finished:
        changed = [what for what, value in hashes.items() if last.inputs.get(what) != value]
        changed += ["the seed"] if seed not in (None, last.seed) else []
        if not changed:
            log.info(f"Resuming run {last.id}. Replies that were paid for are reused.")
            return last
        log.warning(
            f"Run {last.id} cannot be resumed, since {' and '.join(changed)} changed. Starting a new run."
        )
    branches = workspace.git.names(f"refs/heads/optimize/{workspace.name}/")
    return Run(
        id=max([0, *(one.id for one in runs), *(int(one) for one in branches if one.isdecimal())]) + 1,
        name=workspace.name,
        seed=seed or 0,
        inputs=hashes,
        context=digest(hashes["the model or its settings"], hashes["the cases or their labels"]),
        prompt=inputs.prompt.text,
        started=now(),
        labels=inputs.spec.labels,
        score=inputs.spec.score,
        max_steps=search.epochs * (search.steps_per_epoch + 1),
        max_calls=search.max_calls,
        max_cost=search.max_cost,
    )


def _assemble(
    workspace: Workspace,
    inputs: Inputs,
    record: Run,
    account: Account,
    judge: Backend,
    proposer: Backend | None,
    concurrency: int,
) -> Loop:
    spec, prompt, ledger, scorer = inputs.spec, inputs.prompt, account.ledger, Scorer(inputs.spec)
    earlier = [(one, step) for one in ledger.runs() if one.id < record.id for step in ledger.steps(one.id)]
    buffer = [lost for one, step in earlier if one.context == record.context for lost in step.rejected]
    judging = Judging(Decider(spec, Client(judge, concurrency, account)), account, record.max_calls)
    train = Train(inputs.train, min(len(inputs.train) // 3, MOST_RESERVED), record.seed, judging)
    sample = [case.text(prompt.fields)[:5000] for case in inputs.train[:: len(inputs.train) // 1000 + 1]]
    checks = Checks(
        spec, prompt, Originality(sample, f"{prompt.text} {inputs.brief} {' '.join(spec.labels)}")
    )
    notes = earlier[-1][1].notes if earlier else ""
    drafter = proposers.build(
        spec, prompt.fields, Client(proposer, 4, account, "proposer") if proposer else None
    )
    drafting = Drafting(drafter, spec, checks, account, inputs.brief, notes, record.seed)
    drafting.rejected += buffer
    # Tries in earlier runs count too, or running again would wear the gate down.
    tries = sum(lost.stage == "gate" and lost.against == prompt.hash for lost in buffer)
    journal = Journal(workspace, ledger, record)
    judging.caught_up = journal.caught_up
    gate, screen = (
        Gate(judging, scorer, prompt, inputs.validation, tries),
        Screen(train, scorer, len(inputs.validation)),
    )
    patch, waiting = Patch(prompt, checks), Waiting(len(inputs.validation))
    return Loop(spec.search, judging, train, drafting, screen, gate, patch, journal, waiting)


async def _search(loop: Loop, judge: Backend) -> None:
    reason, finished = "interrupted", False
    try:
        reason, finished = await loop.run(), True
    except OptimizerError as error:
        reason = f"stopped: {error}"
        raise
    finally:
        await loop.close()
        skipped = dict(sorted(loop.judging.skipped.items())[:200])
        facts = {"settings": judge.used, "skipped": skipped, "doubts": loop.train.doubts()}
        loop.journal.update(finished=finished, stop_reason=reason, **facts)
