"""A person's answers. Each is on disk at once, and joins the splits soon after."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from optimizer.cases.adding import add_cases
from optimizer.cases.case import Case
from optimizer.errors import OptimizerError
from optimizer.files import append_row, now
from optimizer.judge.spec import Spec
from optimizer.review.queue import Waiting, entries
from optimizer.workspace import Workspace

log = logging.getLogger(__name__)


class Answers:
    """Splitting a large set takes seconds, so it follows behind the journal. A later start finishes what is left."""

    def __init__(self, workspace: Workspace, spec: Spec, fields: Sequence[str]) -> None:
        self.workspace, self.spec, self.fields = workspace, spec, fields
        self.path = workspace.runs / "labels.jsonl"
        journal = list(entries(self.path)) if self.path.exists() else []
        self.cases = [Case(entry["case"]) for entry in journal if "case" in entry]
        self.merged = max((entry.get("merged", 0) for entry in journal), default=0)
        self.kept_out: list[str] = []
        self.writing, self.behind = threading.Lock(), ThreadPoolExecutor(1)
        self.merge()

    def add(self, waiting: Waiting, label: str, rationale: str, golden: bool) -> None:
        extras = ({"rationale": rationale} if rationale else {}) | ({"golden": True} if golden else {})
        case = waiting.case.but(label=label, chosen=waiting.chosen, **extras)
        with self.writing:
            append_row(self.path, {"format": 1, "time": now(), "case": case.row})
            self.cases.append(case)
        self.behind.submit(self._try_to_merge)

    def _try_to_merge(self) -> None:
        try:
            self.merge()
        except (OptimizerError, OSError) as error:
            log.warning(f"Answers are saved in {self.path}, but have not joined the splits: {error}")

    def merge(self) -> None:
        if new := self.cases[self.merged :]:
            latest = list({case.id: case for case in new}.values())
            self.kept_out += add_cases(self.workspace, self.spec, self.fields, latest).kept_out
            self.merged += len(new)
            with self.writing:
                append_row(self.path, {"format": 1, "merged": self.merged})

    def close(self) -> None:
        self.behind.shutdown()
        self.merge()
