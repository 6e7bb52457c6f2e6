"""The only code that opens test.jsonl. The search cannot import it, and CI checks that."""

import shutil

from optimizer.cases.case import Case
from optimizer.cases.splitting import SPLITS, Splits
from optimizer.cases.store import Manifest, manifest, read_cases
from optimizer.files import json_lines, write_text
from optimizer.judge.spec import Spec
from optimizer.workspace import Workspace


def read_test(workspace: Workspace, spec: Spec) -> list[Case]:
    _finish_writing(workspace)
    manifest(workspace)
    return read_cases(workspace.data / "test.jsonl", spec)


def read_all(workspace: Workspace, spec: Spec) -> Splits:
    _finish_writing(workspace)
    paths = {split: workspace.data / f"{split}.jsonl" for split in SPLITS}
    if not manifest(workspace).sizes and not any(path.exists() for path in paths.values()):
        return {split: [] for split in SPLITS}
    return {split: read_cases(path, spec) for split, path in paths.items()}


def write_all(workspace: Workspace, splits: Splits) -> None:
    """All the files change or none: one rename makes them count, and the next reader finishes the move."""
    draft = workspace.data / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    for split, cases in splits.items():
        write_text(draft / f"{split}.jsonl", json_lines(case.row for case in cases))
    sizes = Manifest(sizes={split: len(cases) for split, cases in splits.items()})
    write_text(draft / "splits.json", sizes.model_dump_json() + "\n")
    draft.rename(workspace.data / ".ready")
    _finish_writing(workspace)


def _finish_writing(workspace: Workspace) -> None:
    ready = workspace.data / ".ready"
    if ready.is_dir():
        for file in list(ready.iterdir()):
            file.replace(workspace.data / file.name)
        ready.rmdir()
