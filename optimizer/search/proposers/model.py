"""A model as the proposer, through DSPy signatures. Its calls go through our client, like the judge's."""

import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import dspy
from dspy.lm15 import Message, Response, TextPart, Usage

from optimizer.background import together
from optimizer.errors import OptimizerError
from optimizer.models.client import Client
from optimizer.search.proposers.protocol import Json, Junk, check_shape, shortened

BATCH_CHARS = 24_000  # of errors in one request; more are read in batches, whose edits are then merged
MOST_BATCHES = 3
EDITS = (
    'a JSON list, best first, of {"reason": the cause in a few words, "op": "append" | "insert_after" | '
    '"replace" | "delete", "line": the number of a line that is not locked (not for append), "text": the new '
    'line, "fixes": [ids]}'
)


def _signature(name: str, inputs: str, **outputs: str) -> Any:
    fields = {field: (str, dspy.InputField()) for field in inputs.split()}
    for field, description in outputs.items():
        # `causes` only makes the model think first, so a reply without it still counts.
        fields[field] = (
            str,
            dspy.OutputField(desc=description, **({"default": ""} if field == "causes" else {})),
        )
    return dspy.Signature(
        fields, (Path(__file__).parent / "prompts" / f"{name}.md").read_text(encoding="utf-8")
    )


REFLECT = _signature(
    "reflect",
    "background prompt notes rejected correct errors limits",
    causes="a line for each cause of error, with its ids; then the ids whose labels you doubt",
    edits=EDITS,
)
MERGE = _signature("merge", "prompt drafts limits", edits=EDITS)
SLOW_UPDATE = _signature(
    "slow_update",
    "background prompt notes section fixed broken errors limits",
    text="the new section, or nothing",
)
NOTES = _signature("notes", "prompt notes rejected", text="the new notes")


class _Adapter(dspy.XMLAdapter):  # type: ignore[misc]
    """DSPy refuses a whole reply for one tag that was not asked for. Here only the asked tags are read."""

    def parse(self, signature: Any, completion: str) -> Any:
        parts = (re.match(rf".*(<{tag}>.*</{tag}>)", completion, re.S) for tag in signature.output_fields)
        return super().parse(signature, "".join(part[1] for part in parts if part))


class _Engine:
    """DSPy's way to a model. One serves one call, and remembers which stored reply that was."""

    def __init__(self, client: Client, subject: str, repeat: int) -> None:
        self.client, self.subject, self.repeat = client, subject, repeat
        self.keys: list[str] = []

    async def complete(self, request: Any) -> Any:
        messages = [{"role": "system", "content": request.system}]
        messages += [
            {"role": m.role, "content": "".join(part.text for part in m.parts)} for m in request.messages
        ]
        self.keys.append(self.client.key(messages, self.repeat))
        reply = await self.client.ask(messages, self.repeat, self.subject)
        if reply.finish != "stop" or not reply.text.strip():
            cause = {
                "length": "it was cut off. A larger max_tokens for the proposer may help",
                "stop": "it is empty",
            }
            raise Junk(cause.get(reply.finish, reply.text[:200]), self.keys)
        usage = Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
        message = Message.assistant([TextPart(reply.text)])
        return Response(id=None, model=request.model, finish_reason="stop", message=message, usage=usage)


class ModelProposer:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def ask(self, request: Json) -> Json:
        if request["task"] != "edits":
            signature = SLOW_UPDATE if request["task"] == "slow_update" else NOTES
            text, keys = await self._call(
                signature, request | {"errors": _batches(request["errors"])[0]}, "text"
            )
            return check_shape(
                {"text": "" if text.strip('"(). ').lower() in ("none", "nothing") else text}, "text", keys
            )
        batches = _batches(request["errors"])[:MOST_BATCHES]
        drafts = await together(self._edits(REFLECT, request | {"errors": batch}) for batch in batches)
        edits = [edit for draft in drafts for edit in draft]
        if sum(map(bool, drafts)) > 1:
            with contextlib.suppress(Junk):  # the drafts are still worth a try
                edits = await self._edits(MERGE, request | {"drafts": edits})
        return {"edits": edits}

    async def _edits(self, signature: Any, request: Json) -> list[Any]:
        text, keys = await self._call(signature, request, "edits")
        try:
            edits = json.loads(
                text.strip().removeprefix("```").removeprefix("json").removesuffix("```"), strict=False
            )
        except ValueError, RecursionError:
            raise Junk(f"its edits are not JSON: {text[:60]!r}", keys) from None
        return list(
            check_shape(edits if isinstance(edits, dict) else {"edits": edits}, "edits", keys)["edits"]
        )

    async def _call(self, signature: Any, request: Json, output: str) -> tuple[str, list[str]]:
        engine = _Engine(self.client, request["task"], request["step"])
        lm = dspy.LM("optimizer/proposer", engine=None, async_engine=engine, cache=False, num_retries=0)
        inputs = {
            name: text or "(none)"
            for name, text in _inputs(request).items()
            if name in signature.input_fields
        }
        try:
            with dspy.context(lm=lm, adapter=_Adapter(use_json_adapter_fallback=False), disable_history=True):
                return str((await dspy.Predict(signature).acall(**inputs))[output]), engine.keys
        except dspy.AdapterParseError:
            raise Junk(
                f"it lacks the asked parts: {', '.join(signature.output_fields)}", engine.keys
            ) from None
        except Exception as error:
            # DSPy wraps whatever an engine raises.
            if isinstance(error.__cause__, Junk | OptimizerError | OSError):
                raise error.__cause__ from None
            raise


def _rows(entries: Iterable[Any]) -> str:
    return "\n".join(json.dumps(entry, ensure_ascii=False, separators=(",", ":")) for entry in entries)


def _batches(cases: Sequence[Json]) -> list[list[Json]]:
    """Within a batch, errors of one direction stand together."""
    batches: list[list[Json]] = [[]]
    for case in cases:
        if batches[-1] and len(_rows([*batches[-1], case])) > BATCH_CHARS:
            batches.append([])
        batches[-1].append(case)
    return [sorted(batch, key=lambda case: (case["label"], case["verdict"] or "")) for batch in batches]


def _inputs(request: Json) -> dict[str, str]:
    lines = (
        f"{line['id']}{'' if line['editable'] else ' (locked)'}: {line['text']}" for line in request["lines"]
    )
    most = f"At most {request['max_edits']} edits, each of at most" if "max_edits" in request else "At most"
    rejected = [
        {k: v for k, v in one.items() if k not in ("stage", "earlier_prompt")}
        for one in shortened(request)["rejected"]
    ]
    about = f"The judge is {request['model']}. The labels are {', '.join(request['labels'])}."
    words = "".join(f' The judge says "{word}" for {label}.' for word, label in request["words"].items())
    return {
        **{name: _rows(request.get(name, ())) for name in ("errors", "drafts")},
        **{name: _rows(_batches(request.get(name, ()))[0][:6]) for name in ("correct", "fixed", "broken")},
        "background": f"{request['brief']}\n{about}{words}".strip(),
        "prompt": "\n".join(lines),
        "notes": request["notes"],
        "section": request["slow_update"],
        "rejected": _rows(rejected),
        "limits": f"{most} {request['max_chars']} characters.",
    }
