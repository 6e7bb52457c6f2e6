"""What a run may spend, and what it is likely to."""

import math
import re
from collections.abc import Sequence

from optimizer.cases import health
from optimizer.cases.case import Case
from optimizer.errors import InputError
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Spec
from optimizer.models.base import Backend, Model
from optimizer.models.client import REPLY_TOKENS
from optimizer.models.hosted import Hosted
from optimizer.records import Record
from optimizer.search import proposers
from optimizer.search.train import CORRECT_SHOWN, ERRORS_SHOWN

DEFAULT_MAX_COST = 25
# Typical of the benchmark runs, for the estimate.
STEPS, CALLS_A_STEP, GATES, BYTES_A_TOKEN = 42, 48, 3, 4
JUDGE_REPLY_TOKENS, PROPOSER_REPLY_TOKENS = 120, 1000


class Estimate(Record):
    name: str
    baseline_calls: int
    judge_calls: int
    max_calls: int
    proposer_calls: int
    input_tokens: int
    cost_usd: float | None
    warnings: tuple[str, ...]


def check_limits(max_calls: int | None, max_cost: float | None, concurrency: int | None) -> None:
    for flag, value in (("--max-calls", max_calls), ("--max-cost", max_cost), ("--concurrency", concurrency)):
        if value is not None and not value > 0:
            raise InputError(f"{flag} must be above 0.")


def seconds(duration: float | str | None) -> float:
    if duration is None:
        return math.inf
    text, part = str(duration).lower().replace(" ", ""), r"(\d+(?:\.\d+)?)([dhms]?)"
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
    total = sum(float(number) * units[unit] for number, unit in re.findall(part, text))
    if re.sub(part, "", text) or not total:
        raise InputError(f'--max-time "{duration}" is not a length of time. Write it like 90s, 45m or 8h.')
    return float(total)


def baseline_calls(spec: Spec, validation: Sequence[Case]) -> int:
    return len(validation) * (spec.policy.repeats // 2 + 1) * (2 if spec.policy.both_orders else 1)


def warnings(spec: Spec, validation: Sequence[Case], max_calls: int) -> list[str]:
    baseline, notes = baseline_calls(spec, validation), health.too_few(validation, spec)
    useful = 2 * baseline + 300
    if max_calls < baseline:
        raise InputError(
            f"A budget of {max_calls} judge calls is below the baseline, which takes {baseline}. "
            f"Raise --max-calls to {useful} or more."
        )
    if max_calls < useful:
        notes.append(
            f"The budget of {max_calls} judge calls is tight: the baseline takes {baseline}, and accepting a patch "
            f"takes as many again. Allow {useful} or more."
        )
    return notes


def money(max_cost: float | None, backends: Sequence[Backend | None]) -> float:
    for backend in backends:
        if max_cost and backend and backend.worst_cost([]) is None:
            raise InputError(
                f"A limit of money needs the price of {backend.name}, which is not known. In its table of "
                "judge.toml, set price = [INPUT, OUTPUT], in dollars for a million tokens."
            )
    return max_cost or DEFAULT_MAX_COST


def estimate(
    name: str,
    spec: Spec,
    prompt: Prompt,
    train: Sequence[Case],
    validation: Sequence[Case],
    max_calls: int,
    max_cost: float | None,
) -> Estimate:
    notes, baseline, sample = (
        warnings(spec, validation, max_calls),
        baseline_calls(spec, validation),
        train[:200],
    )
    tokens = sum(len(prompt.render(case.row).encode()) for case in sample) / len(sample) / BYTES_A_TOKEN
    case_tokens = sum(len(case.text(prompt.fields).encode()) for case in sample) / len(sample) / BYTES_A_TOKEN
    steps = min(STEPS, spec.search.epochs * spec.search.steps_per_epoch)
    typical = baseline * (1 + GATES) + steps * CALLS_A_STEP * baseline // len(validation)
    calls, proposer = min(typical, max_calls), proposers.model_of(spec)
    asks_a_step = 1 + 2 / spec.search.steps_per_epoch  # each epoch ends with the slow update and the notes
    asks = 0 if proposer.name == "library" else math.ceil(asks_a_step * steps * calls / typical)
    asked = 2000 + tokens + (ERRORS_SHOWN + CORRECT_SHOWN) * (case_tokens + 60)
    costs = [
        _cost(spec.model, calls * tokens, calls * JUDGE_REPLY_TOKENS, max_cost),
        _cost(proposer, asks * asked, asks * PROPOSER_REPLY_TOKENS, max_cost),
    ]
    cost, limit = None if None in costs else sum(filter(None, costs)), max_cost or DEFAULT_MAX_COST
    if cost and cost > limit:
        notes.append(f"The limit of ${limit:g} would probably end the run early.")
    return Estimate(
        name=name,
        baseline_calls=baseline,
        judge_calls=calls,
        max_calls=max_calls,
        proposer_calls=asks,
        input_tokens=round(calls * tokens + asks * asked),
        cost_usd=cost,
        warnings=tuple(notes),
    )


def _cost(model: Model, tokens_in: float, tokens_out: float, max_cost: float | None) -> float | None:
    if model.is_local or model.name == "library" or model.name.startswith("command:"):
        return 0
    backend = Hosted(model.model_copy(update={"api_key_env": None}), REPLY_TOKENS["judge"])
    money(max_cost, [backend])
    return backend.cost(round(tokens_in), round(tokens_out))
