"""A prompt: a sandboxed Jinja2 template that is rendered once, so that case text stays text."""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from optimizer.errors import InputError
from optimizer.files import digest, fold, read_text

MARKER = re.compile(r"\{#\s*(/?)(frozen|slow-update)\s*#\}")
MARKER_LINE = re.compile(rf"^[ \t]*{MARKER.pattern}[ \t]*(\n|\Z)", re.M)
BRACE = '{{ "{" }}'
MAX_PROMPT_BYTES = 1_000_000


def escape(text: str) -> str:
    """Template source that renders as exactly this text."""
    return re.sub(r"\{(?=[{%#]|\Z)", BRACE, text)


def unescape(source: str) -> str:
    return source.replace(BRACE, "{")


@functools.lru_cache(maxsize=4096)
def field_name(column: str) -> str:
    """The one spelling of a column or a placeholder: `Model answer?` is `model_answer`."""
    return re.sub(r"\W+", "_", fold(column)).strip("_")


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # A key named "items" means the key, not the method.
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


_jinja = _Sandbox(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    finalize=lambda value: "" if value is None else value,
)
_jinja.filters["tojson"] = lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent)
_jinja.globals = {"range": _jinja.globals["range"]}


class Prompt:
    def __init__(self, text: str, where: object = "prompt.md") -> None:
        self.text, self.hash, self.where = text, digest(text), where
        try:
            _jinja.parse(text)  # as written, so that an error names the right line
            tree = _jinja.parse(MARKER_LINE.sub("", text))
            self._template = _jinja.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            hint = f"For a literal brace, write {BRACE}"
            raise InputError(f"{where} line {error.lineno}: {error.message}. {hint}.") from None
        names = sorted(
            jinja2.meta.find_undeclared_variables(tree), key=lambda name: (text.find(f"{{ {name}"), name)
        )
        self._variables = {name: field_name(name) for name in names}
        self.fields = tuple(dict.fromkeys(self._variables.values()))

    @classmethod
    def load(cls, path: Path) -> Prompt:
        prompt = cls(read_text(path, MAX_PROMPT_BYTES), path)
        if not prompt.fields:
            raise InputError(
                f"{path}: no {{{{ placeholder }}}}, so the judge would see no case. Add the fields."
            )
        if "label" in prompt.fields:
            raise InputError(f"{path}: {{{{ label }}}} would show the judge the answer. Remove it.")
        return prompt

    def render(self, fields: Mapping[str, Any]) -> str:
        if missing := [field for field in self.fields if field not in fields]:
            raise InputError(
                f'no field "{missing[0]}", which {self.where} names. The case has: {", ".join(fields)}'
            )
        try:
            return self._template.render({name: fields[field] for name, field in self._variables.items()})
        except Exception as error:
            raise InputError(f"{self.where} cannot be rendered: {error}") from None
