"""Reading a verdict from a reply. A reply that could mean two things is unreadable, never a guess."""

import json
import re
from dataclasses import dataclass
from typing import Any

from optimizer.files import fold
from optimizer.judge.spec import Spec, label_key
from optimizer.models.base import Reply

EVIDENCE_KEYS = ("evidence", "reasoning", "reason", "rationale", "explanation", "analysis")
HEADINGS = r"verdict|decision|judge?ment|final answer|label|grade|rating|score|result|winner|结论|判定|評価"
WRAPPING = " \t\n*_`\"'“”‘’「」[]()<>#:：!！。."
THINKING = re.compile(r"</?(?:think|thinking|reasoning)>", re.I)
OBJECT_START = re.compile(r'\{\s*(?:"|\Z)')
STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\Z)|[{}]', re.S)
CLAUSE_END = re.compile(r"[,;:!\n。，；：！]|\.(?!\d)|\s[-–—(]")
MAX_OBJECTS = 100


@dataclass(frozen=True)
class Reading:
    label: str | None
    error: str | None = None
    evidence: str = ""
    findings: tuple[dict[str, Any], ...] = ()


class _Unreadable(Exception):
    pass


def read_reply(reply: Reply, spec: Spec, judged: str = "") -> Reading:
    """`judged` is the case's own text: a verdict that is only quoted from it is not the judge's."""
    try:
        if reply.finish == "refused":
            raise _Unreadable(f"refused: {reply.text[:200]}")
        return _read(_after_thinking(reply.text), reply.finish == "length", spec, judged)
    except _Unreadable as cause:
        cut = "cut off: " if reply.finish == "length" and "cut off" not in str(cause) else ""
        return Reading(None, f"unreadable: {cut}{cause}", reply.text[:2000])


def _after_thinking(text: str) -> str:
    if text.lstrip().startswith(("{", "```")):
        return text.strip()  # any tag in there is quoted
    tags = list(THINKING.finditer(text))
    if tags and not tags[-1].group().startswith("</"):
        raise _Unreadable("cut off while thinking")
    return text[tags[-1].end() if tags else 0 :].strip()


def _read(text: str, cut: bool, spec: Spec, judged: str) -> Reading:
    if not text:
        raise _Unreadable("no content")
    objects, prose = _split(text)
    answers = [(i, found) for i, (_, found) in enumerate(objects) if _values(found, spec.reply.key)]
    if any(part.strip(WRAPPING) not in ("", "json") for part in prose):
        answers = [
            (i, found)
            for i, found in answers
            if "".join(objects[i][0].split()) not in "".join(judged.split())
        ]
    stated = _stated("\n".join(prose), spec)
    if not answers:
        if objects and not stated:
            raise _Unreadable(f'no "{spec.reply.key}" of the judge\'s own in the JSON')
        return Reading(_bare("\n".join(prose), cut, stated, spec, judged), evidence=text)
    last, found = answers[-1]
    after = "\n".join(prose[last + 1 :])
    if cut and after.strip(WRAPPING) and prose[last].strip(WRAPPING) not in ("", "json"):
        raise _Unreadable("it ends after JSON that may be a quotation")
    labels = {_label(value, spec) for _, one in answers for value in _values(one, spec.reply.key)}
    return _with_details(_single(labels | stated | _mentioned(after, spec)), found)


class _Object(dict[str, Any]):
    """A JSON object that remembers every pair, since a key may be given twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _split(text: str) -> tuple[list[tuple[str, _Object]], list[str]]:
    """The outermost JSON objects with their source, and the prose before, between and after them."""
    objects: list[tuple[str, _Object]] = []
    prose, position = [], 0
    while start := OBJECT_START.search(text, position):
        depth = 0
        for token in STRING_OR_BRACE.finditer(text, start.start()):
            depth += {"{": 1, "}": -1}.get(token.group(), 0)
            if not depth:
                break
        if depth:
            raise _Unreadable("cut off inside a JSON object")
        source = text[start.start() : token.end()]
        try:
            objects.append((source, json.loads(source, strict=False, object_pairs_hook=_Object)))
        except ValueError, RecursionError:
            raise _Unreadable("malformed JSON") from None
        if len(objects) > MAX_OBJECTS:
            raise _Unreadable(f"more than {MAX_OBJECTS} JSON objects")
        prose.append(text[position : start.start()])
        position = token.end()
    return objects, [*prose, text[position:]]


def _values(found: _Object, key: str) -> list[Any]:
    return [value for name, value in found.pairs if fold(name) == fold(key)]


def _label(value: Any, spec: Spec) -> str:
    if (label := spec.meaning.get(label_key(value))) is None:
        raise _Unreadable(
            f"{json.dumps(value, ensure_ascii=False)[:60]} is not one of {', '.join(spec.labels)}"
        )
    return label


def _single(labels: set[str]) -> str:
    if len(labels) > 1:
        raise _Unreadable(f"it says both {' and '.join(sorted(labels))}")
    return next(iter(labels))


def _exactly(text: str, spec: Spec) -> str | None:
    """The label, if the text is nothing else."""
    if label := spec.meaning.get(label_key(text)):
        return label
    text = re.sub(r"</?\w+>", "", text).strip(WRAPPING)
    if spec.ordered:
        text = re.sub(rf"\s*(/|out of)\s*{re.escape(spec.labels[-1])}$", "", text)
    if spec.data.pair:
        text = re.sub(r"(?i)^(answer|response|output|assistant)\s*\(?", "", text)
    return spec.meaning.get(label_key(text))


def _stated(prose: str, spec: Spec) -> set[str]:
    """Labels that follow a heading, as in `Verdict: fail`."""
    heading = rf"(?i)(?:{re.escape(spec.reply.key)}|{HEADINGS}|^answer)[*_\"' ]{{0,4}}(?:[:：=]| is\b)[\s*_]*"
    rests = (prose[match.end() : match.end() + 100] for match in re.finditer(heading, prose, re.M))
    clauses = (re.split(rf"{CLAUSE_END.pattern}| because\b", rest)[0] for rest in rests)
    return {label for clause in clauses if (label := _exactly(clause, spec))}


def _mentioned(text: str, spec: Spec, then: str = r"(?![a-z0-9])") -> set[str]:
    """Labels named anywhere in the text. Single letters and digits mean too many other things."""
    words = sorted((word for word in spec.meaning if len(word) > 1), key=len, reverse=True)
    if not words or not text:
        return set()
    found = re.finditer(
        rf"(?<![a-z0-9])({'|'.join(map(re.escape, words))}){then}", fold(text).replace("_", " ")
    )
    return {spec.meaning[match.group(1)] for match in found}


def _bare(text: str, cut: bool, stated: set[str], spec: Spec, judged: str) -> str:
    if whole := _exactly(text, spec):
        return whole
    opening, *rest = CLAUSE_END.split(text.strip(), maxsplit=1)
    first = None if re.match(r"\s*1\.\s", text) else _exactly(opening, spec)
    last = _exactly(text.strip().rpartition("\n")[2], spec)
    labels = {first} if cut else {first, last, *stated}
    if not (found := {label for label in labels if label}):
        raise _Unreadable(f"no verdict in {text[:60]!r}")
    if first or found & _stated(judged, spec):
        # An opening word or a quoted verdict does not stand against a different conclusion.
        found |= stated | _mentioned("".join(rest) if first else text, spec, r"[*_\"']*\s*(?:[.!。]|$)")
    if (
        not (first or last)
        and found <= _stated(judged, spec)
        and not re.fullmatch(r"(?s)(.*\n)?[^\n]{0,30}", text)
    ):
        raise _Unreadable("its only verdict may be quoted from the case")
    return _single(found)


def _with_details(label: str, found: _Object) -> Reading:
    details = {fold(key): value for key, value in found.items()}
    evidence = next((details[key] for key in EVIDENCE_KEYS if key in details), "")
    listed = details.get("findings")
    findings = (
        [dict(one) if isinstance(one, dict) else {"text": one} for one in listed]
        if isinstance(listed, list)
        else []
    )
    text = evidence if isinstance(evidence, str) else json.dumps(evidence, ensure_ascii=False)
    return Reading(label, None, text.encode(errors="replace").decode(), tuple(findings))
