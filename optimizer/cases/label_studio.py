"""A task of Label Studio's JSON export, as a flat row."""

from collections import defaultdict
from typing import Any


def is_task(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("data"), dict)
        and isinstance(value.get("annotations"), list)
    )


def flatten(task: dict[str, Any]) -> dict[str, Any]:
    """Each choice or rating becomes a column of votes, and the only one is the label.
    Cancelled annotations, drafts and predictions are nobody's answer."""
    votes: dict[str, list[Any]] = defaultdict(list)
    notes: list[str] = []
    for annotation in task["annotations"]:
        for result in [] if annotation.get("was_cancelled") else annotation.get("result") or []:
            value = result.get("value") or {}
            if answer := value.get("choices") or ([value["rating"]] if "rating" in value else []):
                votes[result.get("from_name", "label")] += answer
            elif result.get("type") == "textarea":
                notes += value.get("text") or []
    # A label among the task's data was there before anyone annotated it.
    row = {"id": task.get("id"), **task["data"], "label": None}
    row |= {"label": next(iter(votes.values()))} if len(votes) == 1 else votes
    return row | ({"rationale": " ".join(notes)} if notes else {})
