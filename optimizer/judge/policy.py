"""The decisions that code makes around the model's verdict."""

from collections.abc import Mapping
from typing import Any

from optimizer.judge.prompt import field_name
from optimizer.judge.reply import Reading
from optimizer.judge.spec import Check, Spec, label_key


def failure(check: Check, fields: Mapping[str, Any]) -> str | None:
    """How the case fails the check, if it does. `result.status` names a part of a field."""
    name, *parts = check.field.split(".")
    value = fields.get(field_name(name))
    for part in parts:
        value = value.get(part) if isinstance(value, Mapping) else None
    text = "" if value is None else str(value)
    if check.required and not text.strip():
        return f"{check.field} is missing"
    if len(text) < check.min_length:
        return f"{check.field} is shorter than {check.min_length} characters"
    if check.max_length is not None and len(text) > check.max_length:
        return f"{check.field} is longer than {check.max_length} characters"
    if check.must_match and not check.must_match.search(text):
        return f"{check.field} does not match {check.must_match.pattern}"
    if check.must_not_match and check.must_not_match.search(text):
        return f"{check.field} matches {check.must_not_match.pattern}"
    return None


def families(findings: tuple[dict[str, Any], ...]) -> set[str]:
    return {label_key(finding.get("family")) for finding in findings}


def only_advisory(reading: Reading, spec: Spec) -> bool:
    """Whether the model blocked the case for findings that may not block.
    A block that gives no finding, or a finding without a family, stands."""
    allowed = spec.policy.blocking_families
    if allowed is None or reading.label in (None, spec.positive) or not reading.findings:
        return False
    return families(reading.findings).isdisjoint({"", *map(label_key, allowed)})


def swapped(fields: Mapping[str, Any], spec: Spec) -> dict[str, Any]:
    first, second = map(field_name, spec.data.pair or ())
    return {**fields, first: fields.get(second), second: fields.get(first)}


def mirrored(label: str | None, spec: Spec) -> str | None:
    """What a verdict on the swapped pair says of the pair as given."""
    first, second = spec.labels[:2]
    return second if label == first else first if label == second else label
