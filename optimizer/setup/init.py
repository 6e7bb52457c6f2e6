"""`init`: a judge from a file of labelled cases. It calls no model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from optimizer.cases.adding import DataReport, add_cases
from optimizer.cases.case import VOTE_COLUMN, to_cases, votes_in
from optimizer.cases.health import giveaways
from optimizer.cases.tables import Row, read_rows
from optimizer.errors import InputError
from optimizer.files import read_text, write_text
from optimizer.judge.prompt import MAX_PROMPT_BYTES, Prompt
from optimizer.judge.spec import Spec, label_key, parse_spec
from optimizer.records import Record
from optimizer.setup import adopting, columns
from optimizer.workspace import Workspace, find_root


class Created(Record):
    name: str
    folder: str
    spec: Spec
    fields: tuple[str, ...]  # what the judge sees
    hidden: tuple[str, ...]  # stored, but not shown to the judge
    giveaways: tuple[str, ...]  # hidden columns that all but tell the label
    data: DataReport


def init(
    name: str,
    *,
    data: str | Path,
    model: str,
    prompt: str | Path | None = None,
    api_base: str | None = None,
    proposer: str | None = None,
    label: str | None = None,
    scale: Sequence[str] = (),
    group: str | None = None,
    split_seed: int = 0,
    root: str | Path = ".",
) -> Created:
    """Create judge_prompts/NAME and data/NAME. `scale` lists labels that are ordered words, lowest first."""
    workspace, path = Workspace(find_root(root), name), Path(data)
    if (workspace.folder / "judge.toml").exists():
        raise InputError(
            f"{workspace.folder} exists. Choose another name, or use: optimize data add {name} FILE"
        )
    rows = read_rows(path)
    present = list(dict.fromkeys(column for row in rows for column in row.values))
    label_from = columns.label_columns(present, label, path)
    group_from = columns.require(group, present, path) if group else columns.group_column(rows, present)
    others = [column for column in present if column not in (*label_from, "label")]
    telling = giveaways(
        [(r.values, label_key(v[0])) for r in rows if (v := votes_in(r.values, label_from))], others
    )

    template = adopting.as_template(_own_prompt(prompt), present, prompt) if prompt else ""
    named = Prompt(template, prompt).fields
    if shown := [field for field in named if field in (*label_from, "label")]:
        raise InputError(f'{prompt}: the placeholder "{shown[0]}" would show the judge the label. Remove it.')
    fields = [columns.require(field, present, path) for field in named] or _fields(rows, others, telling)
    table = _labels(list(scale) or columns.find_labels(rows, label_from, path), fields, in_order=bool(scale))
    table["data"] |= {"label": label_from, "group": group_from, "split_seed": split_seed}
    words = adopting.reply_words(template, table["labels"], table.get("positive"))
    table["reply"] = {"words": words, "key": adopting.verdict_key(template, [*table["labels"], *words])}
    settings = _toml(Spec.checked(table | _models(model, api_base, proposer), "init"))
    spec = parse_spec(settings, "init")

    if not named:
        template = (
            f"{template.rstrip()}\n\n{adopting.field_lines(fields)}"
            if prompt
            else adopting.first_prompt(spec, fields)
        )
    template = adopting.with_markers(template, spec)
    cases = to_cases(rows, spec, fields, path)
    if not cases:
        raise InputError(f"{path}: no row has a label.")
    Prompt(template, prompt).render(cases[0].row)
    unlabelled = len(rows) - len(cases)
    del rows

    workspace.git.ensure_repository()
    report = add_cases(workspace, spec, fields, cases, unlabelled)
    write_text(workspace.prompt, template)
    write_text(workspace.folder / "judge.toml", settings)  # last: the judge exists once this does
    return Created(
        name=name,
        folder=str(workspace.folder),
        spec=spec,
        fields=tuple(fields),
        hidden=tuple(column for column in others if column not in fields),
        giveaways=tuple(column for column in telling if column not in fields and column != "votes"),
        data=report,
    )


def _own_prompt(path: str | Path) -> str:
    text = read_text(Path(path), MAX_PROMPT_BYTES)
    if not text.strip():
        raise InputError(f"{path}: the prompt is empty. Write it, or leave out --prompt.")
    return text


def _fields(rows: Sequence[Row], others: Sequence[str], barred: Sequence[str]) -> list[str]:
    """The columns to show the judge, where no prompt names them."""

    def is_content(column: str) -> bool:
        values = {str(row.values.get(column) or "") for row in rows[:5000]}
        # One short word from a few is a tag, such as a source or an application.
        tag = len(values) <= len(rows[:5000]) / 5 and all(
            len(value) < 30 and value.count(" ") < 3 for value in values
        )
        return not (columns.ABOUT.fullmatch(column) or VOTE_COLUMN.fullmatch(column)) and (
            bool(columns.ANSWER.fullmatch(column)) or not tag
        )

    fields = [column for column in others if column not in barred and is_content(column)]
    if not fields:
        raise InputError(
            "No column looks like text to judge. Name the columns as {placeholders} in a --prompt file."
        )
    return fields


def _labels(labels: list[str], fields: Sequence[str], in_order: bool) -> dict[str, Any]:
    if pair := columns.find_pair(fields, labels):
        return {"labels": pair[1], "data": {"pair": pair[0]}}
    data = {"answer": columns.find_answer(fields)}
    if scale := labels if in_order and len(labels) > 2 else columns.numeric_order(labels):
        return {"labels": scale, "ordered": True, "score": "weighted_kappa", "data": data}
    positive = columns.find_positive(labels)
    return {"labels": sorted(labels, key=lambda label: label != positive), "positive": positive, "data": data}


def _models(model: str, api_base: str | None, proposer: str | None) -> dict[str, Any]:
    local = model.startswith("local/")
    proposer = proposer or ("library" if local else model)
    if (
        "/" not in proposer
        and proposer != model
        and proposer != "library"
        and not proposer.startswith("command:")
    ):
        raise InputError(f'--proposer "{proposer}" is not PROVIDER/MODEL, library or command:PROGRAM.')
    # The endpoint is the proposer's too where it speaks the same protocol, or where the judge needs none.
    same_provider = proposer.partition("/")[0] == model.partition("/")[0]
    shared = "/" in proposer and not proposer.startswith(("command:", "local/")) and (same_provider or local)
    return {
        "model": {"name": model, "api_base": api_base if api_base and not local else ()},
        "proposer": {
            "name": proposer,
            "api_base": api_base if api_base and (shared or proposer == model) else (),
        },
    }


def _toml(spec: Spec) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(read_text(Path(__file__).with_name("judge.toml.jinja"))).render(spec=spec)
