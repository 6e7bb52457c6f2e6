"""Turning the user's prompt into prompt.md, which renders as theirs did."""

import contextlib
import json
import re
import string
from collections.abc import Sequence

from optimizer.errors import InputError
from optimizer.judge.prompt import BRACE, MARKER, escape, field_name
from optimizer.judge.spec import Spec, label_key
from optimizer.setup.columns import polarity

SINGLE = re.compile(r"(?<!\{)\{([^\W\d][\w ]*)((?:[.\[!:][^{}\n\"']*)?)\}")
DOUBLE = re.compile(r"\{\{-?\s*([^\W\d]\w*)[^{}]*\}\}|\{%")
SYNTAX = re.compile(r"\{[{%#]")
LEAD_IN = re.compile(r".{0,60}[:：]\**|</?[\w -]+>|\[[^\]]*\]|#+ .*|```\w*|\"\"\"|[-=*_]{3,}.*|")
OUTPUT_FORMAT = re.compile(
    r"\b(respond|reply|answer|output|return|say|write|give|end)\b.{0,40}"
    r"\b(json|format|one word|single (word|number|digit|letter)|"
    r"nothing else|(only|just) (the|a|one) (word|number|digit|label|letter|score))\b|\bjson (object|only)|"
    r"\b(scale|score|rate|rating|number|integer)\b.{0,40}\d+ ?(to|-|–|and) ?\d+|"
    r"(输出|返回|回答|回复).{0,20}(json|格式)|只(输出|返回|回答)|(json|形式).{0,12}(で|出力)",
    re.I,
)


def as_template(text: str, columns: Sequence[str], where: object) -> str:
    """Jinja2 source for a prompt with `{{ name }}`, `{name}` or no placeholders."""
    single = [match for match in SINGLE.finditer(text) if field_name(match.group(1)) in columns]
    jinja = any(field_name(match.group(1) or "") in columns for match in DOUBLE.finditer(text))
    if jinja and not single:
        return text
    if not single:
        if unknown := re.search(r"(?<![\w}\\])\{\{? ?([^\W\d]\w+) ?\}", text):
            raise InputError(
                f'{where}: the placeholder "{unknown.group(1)}" is not one of the columns: {", ".join(columns)}.'
            )
        return escape(text)
    with contextlib.suppress(ValueError):
        parts = list(string.Formatter().parse(text))
        if all(name is None or re.match(r"[^\W\d]", name) for _, name, _, _ in parts):
            return _from_format(parts)
    # Bare braces, as in a JSON example, would break str.format: this prompt was filled by replacing names.
    pieces, position = [], 0
    for match in single:
        pieces += [escape(text[position : match.start()]), f"{{{{ {field_name(match.group(1))} }}}}"]
        position = match.end()
    return "".join([*pieces, escape(text[position:])])


def _from_format(parts: list[tuple[str, str | None, str | None, str | None]]) -> str:
    source, literal = "", ""
    for text, name, style, conversion in parts:
        literal += text
        if name is not None:
            column = re.split(r"[.\[]", name)[0]
            rest = (
                name[len(column) :]
                + (f"!{conversion}" if conversion else "")
                + (f":{style}" if style else "")
            )
            value = f"{json.dumps('{0' + rest + '}', ensure_ascii=False)}.format({field_name(column)})"
            source, literal = (
                f"{source}{escape(literal)}{{{{ {value if rest else field_name(column)} }}}}",
                "",
            )
    return source + escape(literal)


def field_lines(fields: Sequence[str]) -> str:
    if odd := [field for field in fields if not field.isidentifier()]:
        raise InputError(f'The column "{odd[0]}" cannot be a placeholder. Start its name with a letter.')
    return "".join(f"{field.replace('_', ' ').capitalize()}: {{{{ {field} }}}}\n" for field in fields)


def first_prompt(spec: Spec, fields: Sequence[str]) -> str:
    """All that is the same for every case comes first, so that a provider's prefix cache can serve it."""
    labels = [escape(label) for label in spec.labels]
    task = f"You judge the {(spec.data.answer or 'case').replace('_', ' ')} below, as a careful expert would."
    if spec.data.pair:
        task = f"You decide which is better: {spec.data.pair[0]} ({labels[0]}) or {spec.data.pair[1]} ({labels[1]})."
    elif spec.ordered:
        task += f"\nRate it on a scale of {labels[0]} to {labels[-1]}, where {labels[-1]} is best."
    choices = " | ".join(json.dumps(label, ensure_ascii=False) for label in labels)
    form = f'Reply with one JSON object: {{"evidence": "what decides it, in a sentence or two", "verdict": {choices}}}'
    if spec.model.is_local:  # small models cannot write JSON
        form = f"Reply with one word: {', '.join(labels[:-1])} or {labels[-1]}."
    return f"{task}\n{form}\n\n{field_lines(fields)}"


def reply_words(template: str, labels: Sequence[str], positive: str | None) -> dict[str, str]:
    """The words that the prompt asks for, where they are not the labels."""
    negative = [label for label in labels if label != positive]
    word = r"[\"'“`*]*(\w+)[\"'”`*]*"
    for pair in reversed(re.findall(rf"(?={word}\s*(?:,? or |/|\||或者?)\s*{word})(?<!\w)", template)):
        leanings = {polarity(one, pair): one for one in pair}
        if len(negative) == 1 and positive and leanings.keys() == {1, -1}:
            words = {leanings[1].lower(): positive, leanings[-1].lower(): negative[0]}
            return {
                one: label for one, label in words.items() if label_key(one) not in map(label_key, labels)
            }
    return {}


def verdict_key(template: str, words: Sequence[str]) -> str:
    """The key of the prompt's JSON example whose value names a label, or else one that sounds like a verdict."""
    pairs = re.findall(r"""["'](\w+)["']\s*:\s*((?:(?!["']\w+["']\s*:)[^\n}])*)""", template)
    sounds = re.compile(r"verdict|decision|label|score|rating|grade|winner|result|judge?ment|pass(ed)?", re.I)
    ranked = [(_named(value, words) + bool(sounds.fullmatch(key)), str(key)) for key, value in pairs]
    points, key = max(ranked, key=lambda pair: pair[0], default=(0, ""))
    spoken = re.search(r"""["'`](verdict|decision|label|score|rating|grade|winner)["'`]""", template)
    return key if points else spoken.group(1) if spoken else "verdict"


def _named(text: str, words: Sequence[str]) -> int:
    """How many of the words the text holds."""
    return sum(
        bool(
            re.search(
                rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", text, re.I if len(word) > 1 else 0
            )
        )
        for word in set(words)
    )


def with_markers(template: str, spec: Spec) -> str:
    """Freeze the output format and what introduces each field, and open a slow-update section before the fields."""
    if MARKER.search(template):
        return template
    lines = re.findall(r"[^\n]*\n|[^\n]+", template)
    plain = [line.replace(BRACE, "(").strip() for line in lines]
    fields = [i for i, line in enumerate(plain) if SYNTAX.search(line)]
    frozen = _format_lines([line.replace(BRACE, "{") for line in lines], spec) - set(fields)
    start = fields[0]
    while start and LEAD_IN.fullmatch(plain[start - 1]):
        start -= 1
    end = fields[-1]
    while end + 1 < len(lines) and re.fullmatch(
        r"</[\w -]+>|\[[^\]]*\]|```|\"\"\"|[-=*_]{3,}.*", plain[end + 1]
    ):
        end += 1
    frozen |= {
        i for i in range(start, end + 1) if plain[i] and LEAD_IN.fullmatch(plain[i]) and i not in fields
    }
    marked = ""
    for i, line in enumerate(lines):
        marked += "{# slow-update #}\n{# /slow-update #}\n" if i == start else ""
        marked += "{# frozen #}\n" if i in frozen and (i - 1 not in frozen or i == start) else ""
        marked += line
        if i in frozen and (i + 1 not in frozen or i + 1 == start):
            marked += "{# /frozen #}" + ("\n" if line.endswith("\n") else "")
    return marked


def _format_lines(lines: Sequence[str], spec: Spec) -> set[int]:
    words = [*spec.labels, *spec.reply.words]
    asks = re.compile(
        r"\b(respond|reply|answer|output|return|say|verdict|one of|or)\b|[|/]|输出|回答|返回|或", re.I
    )
    frozen, depth = set(), 0
    for i, line in enumerate(lines):
        opens = re.search(r"""(?<!\{)\{\s*(["']\w+["']\s*:|$)""", line)
        scale = spec.ordered and re.match(
            rf"\W*(score )?({'|'.join(map(re.escape, spec.labels))})\s*[:=：)–-]", line, re.I
        )
        if (
            depth
            or opens
            or scale
            or OUTPUT_FORMAT.search(line)
            or (_named(line, words) >= 2 and asks.search(line))
        ):
            frozen.add(i)
        if depth or opens:
            depth = max(depth + line.count("{") - line.count("}"), 0)
    fences = {
        i
        for i, line in enumerate(lines)
        if line.strip().startswith("```") or line.strip().endswith((":", "："))
    }
    for _ in range(2):
        frozen |= {i for i in fences if i + 1 in frozen or (i - 1 in frozen and lines[i].strip() == "```")}
    return frozen
