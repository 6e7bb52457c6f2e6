"""`demo`: the `answers` example in a fresh repository, from run to promotion."""

import itertools
import logging
import shutil
from pathlib import Path

from optimizer.errors import InputError
from optimizer.git import Git
from optimizer.history import Status
from optimizer.judge.released import Look
from optimizer.models.local import require_extra
from optimizer.records import Record
from optimizer.release.promoting import Promotion, promote
from optimizer.release.testing import test
from optimizer.report.reporting import report
from optimizer.search.running import run

log = logging.getLogger(__name__)
NAME, MAX_CALLS = "answers", 2000
FILES = [
    *(Path("judge_prompts", NAME, file) for file in ("judge.toml", "prompt.md")),
    *(Path("data", NAME, file) for file in ("splits.json", "train.jsonl", "validation.jsonl", "test.jsonl")),
]


class Demo(Record):
    folder: str
    run: Status
    test: Look
    release: Promotion | None
    report: str


def demo(folder: str | Path | None = None) -> Demo:
    """Run, test and promote the example with google/flan-t5-base, in a new folder. It needs no API key."""
    require_extra()
    names = (Path(f"judge-demo-{n}" if n > 1 else "judge-demo") for n in itertools.count(1))
    root = Path(folder) if folder else next(path for path in names if not path.exists())
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InputError(f"{root} is not empty. Name a new folder for the demo.")
    package = Path(__file__).parent
    example = package / "example" if (package / "example").is_dir() else package.parent  # a wheel, or a clone
    for file in FILES:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(example / file, root / file)
    git = Git(root)
    git.run("init", "--quiet")
    git.commit_only(FILES, "Add the answers judge and its cases\n")
    log.info(f"Searching for a better prompt in {root}.")
    status = run(NAME, root=root, max_calls=MAX_CALLS)
    log.info(f"{status.summary}\nTaking one look at the locked test set.")
    look = test(NAME, root=root)
    release = promote(NAME, root=root) if look.passed and not look.objections else None
    return Demo(folder=str(root), run=status, test=look, release=release, report=report(NAME, root=root).html)
