"""`export`: the release for another tool."""

import json
from pathlib import Path
from typing import Any

import jinja2

from optimizer.errors import InputError
from optimizer.files import read_text, write_text
from optimizer.judge.production import load_folder
from optimizer.judge.prompt import MARKER_LINE, Prompt, field_name
from optimizer.judge.released import Release
from optimizer.judge.spec import Spec
from optimizer.records import Record
from optimizer.workspace import Workspace

TEMPLATES = {"promptfoo": ("promptfooconfig.yaml", "judge_assertion.py"), "inspect": ("judge_scorer.py",)}
USAGE = {
    "messages": "Fill the template in messages.json with Jinja2, and send it as it says.",
    "promptfoo": "Put your prompts, providers and tests in promptfooconfig.yaml, then run: promptfoo eval",
    "inspect": "In a task, import judge from judge_scorer.py, and pass scorer=judge().",
}


class Exported(Record):
    name: str
    version: int | None
    folder: str
    files: tuple[str, ...]
    not_carried: tuple[str, ...]  # what may make its verdicts differ from ours
    usage: str


def export(
    name: str | None = None, *, to: str, root: str | Path = ".", out: str | Path | None = None
) -> Exported:
    """Write the release for `messages`, `promptfoo` or `inspect` into the folder `out`."""
    if to not in USAGE:
        raise InputError(f'--to "{to}" is not one of {", ".join(USAGE)}.')
    workspace = Workspace.find(name, root)
    spec, prompt, release = load_folder(workspace.folder)
    folder, lost = Path(out or workspace.root / "exports" / workspace.name / to), []
    if to == "messages":
        lost = _beyond_messages(spec, release)
        files = {
            "messages.json": json.dumps(_messages(spec, prompt, release, lost), indent=1, ensure_ascii=False)
            + "\n"
        }
    else:
        # These tools' own graders read replies by other rules, and promptfoo's passes a reply that lacks `pass`.
        # So the export calls our judge, from a copy of its folder.
        files = {file: _filled(file, spec, prompt, workspace.name) for file in TEMPLATES[to]}
        for file in ("judge.toml", "prompt.md", *["release.json"] * bool(release)):
            files[f"judge/{file}"] = read_text(workspace.folder / file)
    if (config := folder / "promptfooconfig.yaml").exists() and config.name in files:
        del files[config.name]  # it holds the user's tests by now
    for file, text in files.items():
        write_text(folder / file, text)
    return Exported(
        name=workspace.name,
        version=release.version if release else None,
        folder=str(folder),
        files=tuple(files),
        not_carried=tuple(lost),
        usage=USAGE[to],
    )


def _filled(file: str, spec: Spec, prompt: Prompt, name: str) -> str:
    answer = field_name(spec.data.pair[1] if spec.data.pair else spec.data.answer or prompt.fields[-1])
    source = read_text(Path(__file__).parent / "templates" / f"{file}.jinja")
    others = [field for field in prompt.fields if field != answer]
    template = jinja2.Environment(keep_trailing_newline=True).from_string(source)
    return template.render(name=name, answer=answer, others=others)


def _messages(spec: Spec, prompt: Prompt, release: Release | None, lost: list[str]) -> dict[str, Any]:
    return {
        "format": 1,
        "version": release and release.version,
        "model": spec.model.name,
        "settings": release.settings if release else spec.model.identity(),
        "template": "Jinja2, with keep_trailing_newline=True. A null field is empty text.",
        "messages": [{"role": "user", "content": MARKER_LINE.sub("", prompt.text)}],
        "fields": prompt.fields,
        "labels": spec.labels,
        "reply": {"key": spec.reply.key, "words": spec.reply.words},
        "not_carried": lost,
    }


def _beyond_messages(spec: Spec, release: Release | None) -> list[str]:
    lost = [
        "Reading the reply. Treat one that is cut off or names two labels as no verdict, never as a pass."
    ]
    in_force = spec.policy.model_dump(exclude_defaults=True, exclude={"max_false_approvals"})
    lost += [f"The policy's {key}." for key in in_force]
    lost += [f"The cleaning of {field}." for field in spec.evidence.results]
    return lost + [
        f"Review of the category {category}." for category in (release.review_categories if release else ())
    ]
