"""What a proposer is given and what it gives back. All three proposers speak this."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from optimizer.judge.evidence import clean
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Spec
from optimizer.records import Edit, Rejection
from optimizer.search.lines import Line, Unfit, numbered
from optimizer.search.train import Seen

type Json = dict[str, Any]
MAX_FIELD_CHARS, MAX_REASONING_CHARS = 4000, 600
REJECTED_SHOWN = 12


class Junk(Exception):
    """A reply that is cut off, empty or not of the asked shape. `keys` name the stored replies behind it."""

    def __init__(self, cause: str, keys: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.keys = keys


class Proposer(Protocol):
    async def ask(self, request: Json) -> Json:
        """The reply to a request. The same request gets the same reply within a run. Raises Junk."""


class Draft(BaseModel):
    """One edit, as a proposer writes it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    op: Literal["append", "insert_after", "replace", "delete"]
    line: int | None = None
    text: str | None = None
    fixes: list[str] | None = None
    reason: str | None = None


def read_draft(raw: Any, lines: dict[int, Line]) -> Edit:
    try:
        draft = Draft.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        raise Unfit(
            f"it is not of the asked shape: {'.'.join(map(str, first['loc']))} {first['msg']}"
        ) from None
    text = "" if draft.op == "delete" else (draft.text or "").strip()
    reason = " ".join((draft.reason or "").split())[:500]
    edit = Edit(op=draft.op, text=text, fixes=tuple((draft.fixes or ())[:200]), reason=reason)
    if draft.op == "append":
        return edit
    if draft.line is None or draft.line not in lines:
        raise Unfit(f"{edit}: it names no line of the prompt")
    line = lines[draft.line]
    if line.kind != "free":
        raise Unfit(f"{edit}: line {draft.line} is {'frozen' if line.kind == 'frozen' else 'protected'}")
    twins = [i for i, other in lines.items() if other.kind == "free" and other.text == line.text]
    return edit.model_copy(update={"target": line.text, "occurrence": twins.index(draft.line)})


def check_shape(reply: Any, task: str, keys: Sequence[str] = ()) -> Json:
    key, kind = ("edits", list) if task == "edits" else ("text", str)
    if not isinstance(reply, dict) or not isinstance(reply.get(key), kind):
        raise Junk(f'it is not a JSON object with "{key}"', keys)
    # Half an emoji cannot be stored.
    return dict(json.loads(json.dumps(reply, ensure_ascii=False).encode(errors="replace")))


def _clipped(value: Any, limit: int) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if len(text) <= limit:
        return value
    return f"{text[: limit // 2]} [{len(text) - limit:,} characters left out] {text[-limit // 2 :]}"


def case_entries(cases: Iterable[Seen], prompt: Prompt, spec: Spec) -> list[Json]:
    entries = []
    for seen in cases:
        row, verdict = clean(seen.case.row, spec.evidence), seen.verdict
        fields = {name: _clipped(row.get(name), MAX_FIELD_CHARS) for name in prompt.fields}
        entry = {"id": seen.case.id, "fields": fields, "label": seen.case.label, "verdict": verdict.verdict}
        # A bare label is no reasoning.
        reasoning = verdict.evidence if len(verdict.evidence) > 20 or verdict.error else ""
        more = {"reasoning": reasoning, "problem": verdict.error, "rationale": row.get("rationale")}
        if len(set(row.get("votes") or ())) > 1:
            more["votes"] = row["votes"]
        entries.append(entry | {key: _clipped(one, MAX_REASONING_CHARS) for key, one in more.items() if one})
    return entries


def prompt_entries(prompt: Prompt) -> list[Json]:
    return [
        {"id": i, "text": line.text, "editable": line.kind == "free"} for i, line in numbered(prompt).items()
    ]


def rejected_entries(rejections: Iterable[Rejection], current: str) -> list[Json]:
    """One entry for each edit, oldest first. Of validation it tells a total, never a case."""
    entries: dict[str, Json] = {}
    for one in rejections:
        for edit in one.edits if one.stage != "merge" else ():
            entry: Json = edit.model_dump(include={"op", "text", "target"}, exclude_defaults=True)
            entry |= {"text": edit.text[:1000], "stage": one.stage, "why": one.why}
            if one.change is not None:
                entry["change_at_most" if one.bound else "change"] = round(one.change, 3)
            if len(one.edits) > 1:
                entry["patch_size"] = len(one.edits)
            if one.against != current:
                entry["earlier_prompt"] = True
            if one.stage != "check" or entries.get(str(edit), {"earlier_prompt": True}).get("earlier_prompt"):
                entries.pop(str(edit), None)
                entries[str(edit)] = entry
    return list(entries.values())


def shortened(request: Json) -> Json:
    """The request with only the latest rejections, for a proposer that pays by the token."""
    return request | {"rejected": request["rejected"][-REJECTED_SHOWN:]}
