"""Where a judge's files are."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from optimizer.errors import InputError
from optimizer.git import Git
from optimizer.ledger import Ledger


@dataclass(frozen=True)
class Workspace:
    """One judge in a workspace."""

    root: Path
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w-]{0,79}", self.name):
            raise InputError(f'"{self.name}" cannot name a judge. Use letters, digits, - and _.')

    @classmethod
    def find(cls, name: str | None, start: str | Path) -> Workspace:
        root = find_root(start)
        names = sorted(path.parent.name for path in root.glob("judge_prompts/*/judge.toml"))
        if not names:
            raise InputError(
                f"No judge in {root.resolve()}. Create one with: optimize init NAME --data FILE --model MODEL"
            )
        if name in names or (name is None and len(names) == 1):
            return cls(root, name or names[0])
        problem = f'No judge is named "{name}"' if name else "There are several judges"
        raise InputError(f"{problem}. Name one of: {', '.join(names)}.")

    @property
    def folder(self) -> Path:
        return self.root / "judge_prompts" / self.name

    @property
    def prompt(self) -> Path:
        return self.folder / "prompt.md"

    @property
    def data(self) -> Path:
        return self.root / "data" / self.name

    @property
    def looks(self) -> Path:
        return self.data / "test-looks.jsonl"

    @property
    def runs(self) -> Path:
        """This judge's folder under runs/, which tells git to ignore it."""
        folder = self.root / "runs" / self.name
        folder.mkdir(parents=True, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
        return folder

    @property
    def traffic(self) -> Path:
        return self.runs / "traffic.jsonl"

    @property
    def git(self) -> Git:
        return Git(self.root)

    def relative(self, path: Path) -> Path:
        return path.relative_to(self.root)

    def ledger(self) -> Ledger:
        return Ledger(self.runs / "ledger.sqlite")

    @contextlib.contextmanager
    def lock(self, work: str, patience: float = 0.5) -> Iterator[None]:
        """One process at a time does this work. The system frees the lock if that process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.runs / f"{work}.lock")
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            raise InputError(
                f"Another {work} of {self.name} is in progress. Wait for it to end, or stop it."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def is_locked(self, work: str) -> bool:
        with contextlib.suppress(InputError), self.lock(work, patience=0):
            return False
        return True


def find_root(start: str | Path) -> Path:
    """The nearest folder with judges, within the repository. Failing that, the start."""
    here = Path(start).resolve()
    if not here.is_dir():
        raise InputError(f"{start}: no such folder.")
    for folder in (here, *here.parents):
        if (folder / "judge_prompts").is_dir():
            return Path(start) if folder == here else folder
        if (folder / ".git").exists():
            break
    return Path(start)
