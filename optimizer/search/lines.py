"""A prompt as lines, and the edits that change them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from optimizer.judge.prompt import BRACE, MARKER, Prompt, escape, unescape
from optimizer.records import Edit

LONG_LINE = 200  # characters; a longer line is edited by the sentence
SYNTAX = re.compile(r"\{%-?\s*raw.*?endraw\s*-?%\}|\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.S)
SENTENCE_END = re.compile(r"(?<=\w\w[.!?])( +)(?=[^a-z ])|(?<=[。！？])( *)(?=[^ ”」）])")
LEAD_IN = re.compile(r".*[:：]\**|</?[\w -]+>|#+ .*|[-=*_`\"]{3,}.*")


class Unfit(Exception):
    """An edit that fails a check. The message says why."""


@dataclass(frozen=True)
class Line:
    source: str
    end: str  # a line break, or the space before the paragraph's next sentence
    kind: Literal["free", "frozen", "slow", "marker"]

    @property
    def text(self) -> str:
        return unescape(self.source)


def parse(template: str) -> list[Line]:
    """The lines, whose sources and ends join to the template again."""
    syntax = [match.span() for match in SYNTAX.finditer(template) if match.group() != BRACE]
    lines: list[Line] = []
    inside: set[str] = set()
    for match in re.finditer(r"([^\n]*)(\n)|([^\n]+)", template):
        source, end = match.group(1) or match.group(3) or "", match.group(2) or ""
        if MARKER.fullmatch(source.strip()):
            lines.append(Line(source, end, "marker"))
        elif "frozen" in inside or any(a < match.end() and match.start() < b for a, b in syntax):
            lines.append(Line(source, end, "frozen"))
        else:
            lines += [Line(source, end, "slow")] if inside else _sentences(source, end)
        for closing, section in MARKER.findall(source):
            inside = inside - {section} if closing else inside | {section}
    return lines


def _sentences(source: str, end: str) -> list[Line]:
    lines, start = [], 0
    for gap in SENTENCE_END.finditer(source) if len(source) > LONG_LINE else ():
        lines.append(Line(source[start : gap.start()], gap.group(), "free"))
        start = gap.end()
    return [*lines, Line(source[start:], end, "free")]


def numbered(prompt: Prompt) -> dict[int, Line]:
    """The lines that a proposer sees, by id."""
    shown = (line for line in parse(prompt.text) if line.kind != "marker" and line.source.strip())
    return dict(enumerate(shown, 1))


def slow_text(prompt: Prompt) -> str:
    return "\n".join(line.text for line in parse(prompt.text) if line.kind == "slow")


def apply(prompt: Prompt, edits: Iterable[Edit]) -> Prompt:
    text = prompt.text
    for edit in edits:
        text = "".join(line.source + line.end for line in _edited(parse(text), edit))
    return Prompt(text, prompt.where)


def _edited(lines: list[Line], edit: Edit) -> list[Line]:
    new = Line(escape(edit.text), "\n", "free")
    if edit.op == "slow_update":
        return _with_slow_update(lines, new)
    if edit.op == "append":
        at = _append_point(lines)
        return [*lines[:at], new, *lines[at:]]
    places = [i for i, line in enumerate(lines) if line.kind == "free" and line.text == edit.target]
    if edit.occurrence >= len(places):
        raise Unfit("its line is no longer in the prompt")
    at = places[edit.occurrence]
    before, old, after = lines[:at], lines[at], lines[at + 1 :]
    in_paragraph = bool(before) and before[-1].end != "\n"
    if edit.op == "replace":
        return [*before, replace(new, end=old.end), *after]
    if edit.op == "insert_after":
        gap = "\n" if old.end == "\n" or not after else " "
        return [*before, replace(old, end=gap), replace(new, end=old.end), *after]
    return [*before[:-1], replace(before[-1], end=old.end), *after] if in_paragraph else [*before, *after]


def _append_point(lines: list[Line]) -> int:
    """After the last instruction before the case's fields."""
    point = 0
    for i, line in enumerate(lines):
        if re.search(r"\{[{%]", line.source.replace(BRACE, "")):
            break
        text = line.source.strip()
        if line.kind == "free" and line.end == "\n" and text and not LEAD_IN.fullmatch(text):
            point = i + 1
    return point


def _with_slow_update(lines: list[Line], new: Line) -> list[Line]:
    rest = [line for line in lines if line.kind != "slow"]
    for i, line in enumerate(rest):
        if line.kind == "marker" and MARKER.findall(line.source) == [("", "slow-update")] and line.end:
            return [*rest[: i + 1], new, *rest[i + 1 :]]
    at = _append_point(rest)
    opening, closing = (Line(f"{{# {name} #}}", "\n", "marker") for name in ("slow-update", "/slow-update"))
    return [*rest[:at], opening, new, closing, *rest[at:]]
