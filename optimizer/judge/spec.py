"""judge.toml. The descriptions here are the reference in docs/configuration.md."""

import re
import tomllib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from optimizer.errors import InputError
from optimizer.files import digest, fold, read_text
from optimizer.models.base import Model, Settings

BOOLEAN_TWINS = {"true": "1", "false": "0", "1": "true", "0": "false"}


def label_text(value: Any) -> str:
    """A label as it was typed, with 1.0 as 1 and booleans as words."""
    text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value).strip()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def label_key(value: Any) -> str:
    """What stays of a label when spellings are set aside."""
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", label_text(fold(label_text(value)).rstrip(".。")))


class ReplyFormat(Settings):
    key: str = Field(
        default="verdict", description="The key of the verdict in a JSON reply. A bare label is read too"
    )
    words: dict[str, str] = Field(
        default={}, description='The judge\'s words for the labels, such as `{ yes = "pass" }`'
    )


class Data(Settings):
    label: tuple[str, ...] = Field(default=("label",), description="The label's column; several columns vote")
    group: str = Field(default="group", description="The column whose cases must share a split")
    split_seed: int = Field(default=0, description="Decides the split of cases that are not yet placed")
    answer: str | None = Field(default=None, description="The field under judgement, for the audit's probes")
    pair: tuple[str, str] | None = Field(
        default=None,
        description="The two fields of a pairwise judge. The first two labels stand for them, in order",
    )


class Search(Settings):
    max_calls: int = Field(default=10_000, gt=0, description="Judge calls in a run, across resumes")
    max_cost: float | None = Field(
        default=None,
        gt=0,
        description="Dollars in a run, across resumes. Unset: 25, for the models whose price is known",
    )
    epochs: int = Field(default=9, gt=0, description="Most epochs in a run")
    steps_per_epoch: int = Field(default=6, gt=0, description="Steps between two slow updates")
    patience: int = Field(
        default=24, gt=0, description="Steps without an accepted patch before the run stops"
    )
    edit_budget: tuple[int, int] = Field(
        default=(4, 2), description="Most edits in a patch, at the first and last step"
    )
    schedule: Literal["cosine", "linear", "constant"] = Field(
        default="cosine", description="How the edit budget shrinks"
    )
    max_edit_chars: int = Field(
        default=400, gt=0, description="Longest edit. A slow update may be twice as long"
    )
    max_prompt_chars: int | None = Field(
        default=None, gt=0, description="Longest prompt. Unset: 4,000 more than the starting prompt"
    )

    @field_validator("edit_budget")
    @classmethod
    def _shrinks(cls, budget: tuple[int, int]) -> tuple[int, int]:
        if not budget[0] >= budget[1] >= 1:
            raise ValueError("give two numbers of at least 1, the larger first")
        return budget


class Check(Settings):
    field: str = Field(description="The field to look at")
    required: bool = Field(default=False, description="Fails if the field is missing or blank")
    must_match: re.Pattern[str] | None = Field(default=None, description="Fails unless this pattern is found")
    must_not_match: re.Pattern[str] | None = Field(default=None, description="Fails if this pattern is found")
    min_length: int = Field(default=0, description="Fails with fewer characters")
    max_length: int | None = Field(default=None, description="Fails with more characters")
    verdict: str | None = Field(
        default=None, description="The verdict on failure. Unset: the label that is not `positive`"
    )


class Policy(Settings):
    checks: tuple[Check, ...] = Field(default=(), description="Checks in code, which no model can overrule")
    blocking_families: tuple[str, ...] | None = Field(
        default=None, description="The families of findings that may block. Unset: all of them"
    )
    repeats: int = Field(
        default=1, ge=1, le=15, description="Take the majority of this many calls, stopping once it is sure"
    )
    both_orders: bool = Field(default=False, description="Judge a pair in both orders")
    max_false_approvals: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Most approvals, as a share of the cases that people did not approve",
    )
    review_categories: tuple[str, ...] = Field(
        default=(), description="Categories that always come back for review"
    )


class Evidence(Settings):
    results: tuple[str, ...] = Field(default=(), description="Fields that hold the result of running code")
    harness: re.Pattern[str] = Field(
        default=re.compile(r"(?i)(^|[/\\_])(harness|runner|executor|orchestrator|docker)(\.py|[/\\_])"),
        description="Matches the paths of the harness's own files in a traceback",
    )


class Spec(Settings):
    version: Literal[1] = Field(default=1, description="The format of this file")
    labels: tuple[str, ...] = Field(description="Every label; lowest first on an ordered scale")
    ordered: bool = Field(default=False, description="Whether the labels are a scale")
    positive: str | None = Field(default=None, description="The label that approves")
    score: Literal["balanced", "agreement", "kappa", "weighted_kappa", "macro_f1", "cost"] = Field(
        default="balanced", description="What a run improves"
    )
    costs: dict[str, dict[str, float]] = Field(
        default={},
        description="For the `cost` score: `costs.LABEL.VERDICT`. An error that is not listed costs 1",
    )
    concurrency: int = Field(
        default=32, gt=0, description="Most calls in flight. Rate limits lower it by themselves"
    )
    model: Model = Field(description="The judge")
    proposer: Model | None = Field(
        default=None,
        description="Like `model`; its name may also be `library` or `command:PROGRAM ARGS`. "
        "Unset: the judge's model, or `library` for a local judge",
    )
    reply: ReplyFormat = ReplyFormat()
    data: Data = Data()
    search: Search = Search()
    policy: Policy = Policy()
    evidence: Evidence = Evidence()

    @field_validator("labels", mode="before")
    @classmethod
    def _as_text(cls, labels: Any) -> Any:
        return [label_text(label) for label in labels] if isinstance(labels, list) else labels

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({label_key(label) for label in self.labels}) != len(self.labels) or len(self.labels) < 2:
            raise ValueError("labels: give at least two different labels, each once")
        self._known("positive", [self.positive])
        self._known("reply.words", self.reply.words.values())
        self._known("costs", [*self.costs, *(verdict for row in self.costs.values() for verdict in row)])
        policy = self.policy
        self._known("policy.checks.verdict", [check.verdict for check in policy.checks])
        if any(cost < 0 for row in self.costs.values() for cost in row.values()):
            raise ValueError("costs: a cost cannot be negative")
        if self.negative is None and any(check.verdict is None for check in policy.checks):
            raise ValueError("policy.checks: give each check a verdict, or set positive")
        if self.positive is None and (policy.blocking_families, policy.max_false_approvals) != (None, None):
            raise ValueError("positive: the policy needs to know which label approves")
        if policy.both_orders and not self.data.pair:
            raise ValueError("policy.both_orders: set data.pair to the two fields to swap")
        return self

    def _known(self, key: str, labels: Iterable[str | None]) -> None:
        for label in labels:
            if label is not None and label not in self.labels:
                raise ValueError(f'{key}: "{label}" is not one of {", ".join(self.labels)}')

    @property
    def negative(self) -> str | None:
        others = [label for label in self.labels if label != self.positive]
        return others[0] if len(others) == 1 else None

    def favour(self, verdict: str | None, side: str | None = None) -> float:
        """From 0 to 1: an approval, the place on the scale, or a win for that side of a pair or that class."""
        if verdict is None:
            return 0
        if self.ordered:
            return self.labels.index(verdict) / (len(self.labels) - 1)
        if self.data.pair and verdict not in self.labels[:2]:
            return 0.5
        return float(verdict == (self.positive or side))

    @cached_property
    def label_for(self) -> dict[str, str]:
        """Labels by their `label_key`."""
        keys = {label_key(label): label for label in self.labels}
        return {
            twin: keys[key] for key, twin in BOOLEAN_TWINS.items() if key in keys and len(keys) == 2
        } | keys

    @cached_property
    def meaning(self) -> dict[str, str]:
        """Labels by the `label_key` of each word that a judge may answer with."""
        return self.label_for | {label_key(word): label for word, label in self.reply.words.items()}

    def setup(self) -> dict[str, Any]:
        """All that decides a verdict or a score, but for the prompt. Defaults are left out, so that a key
        added in a later version changes no hash."""
        keys = {"labels", "ordered", "positive", "score", "costs", "reply", "policy", "evidence"}
        setup = self.model_dump(mode="json", include=keys, exclude_defaults=True)
        return (
            setup
            | {"model": self.model.identity()}
            | ({"pair": list(self.data.pair)} if self.data.pair else {})
        )

    @property
    def setup_hash(self) -> str:
        return digest(self.setup())


def parse_spec(text: str, where: object) -> Spec:
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Use plain quotes and spaces." if re.search("[\xa0“”‘’]", text) else ""
        raise InputError(f"{where}: not valid TOML: {error}.{hint}") from None
    return Spec.checked(table, where)


def load_spec(folder: Path) -> Spec:
    path = folder / "judge.toml"
    return parse_spec(read_text(path, 1_000_000), path)
