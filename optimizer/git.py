"""All that is done with git."""

import functools
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from optimizer.errors import InputError


class Git:
    """Paths are relative to `folder`, which may be anywhere inside a repository."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _call(self, args: Sequence[str], text: str = "", **env: str) -> subprocess.CompletedProcess[bytes]:
        try:
            # Its own session: git finishes and frees its lock files even if we are killed.
            return subprocess.run(
                ["git", *args],
                cwd=self.folder,
                input=text.encode(),
                capture_output=True,
                env=os.environ | env,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise InputError("git is not installed, or not on PATH. Install it.") from None

    def run(self, *args: str, text: str = "", **env: str) -> str:
        done = self._call(args, text, **env)
        if done.returncode:
            said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
            raise InputError(f"git {args[0]} failed in {self.folder}: {said[:400]}")
        return done.stdout.decode(errors="replace").strip()

    def ask(self, *args: str) -> str | None:
        """The output, or None where git's answer is no."""
        done = self._call(args)
        return None if done.returncode else done.stdout.decode(errors="replace")

    @functools.cached_property
    def _identity(self) -> dict[str, str]:
        if self.ask("var", "GIT_AUTHOR_IDENT") and self.ask("var", "GIT_COMMITTER_IDENT"):
            return {}
        parts = {"NAME": "judge-optimizer", "EMAIL": "judge-optimizer@localhost"}
        return {
            f"GIT_{who}_{part}": value for who in ("AUTHOR", "COMMITTER") for part, value in parts.items()
        }

    def ensure_repository(self) -> None:
        if self.ask("rev-parse", "--git-dir") is None:
            self.run("init", "--quiet")

    def resolve(self, name: str) -> str | None:
        return (self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}") or "").strip() or None

    def names(self, prefix: str) -> list[str]:
        """What follows the prefix in each ref under it."""
        refs = self.ask("for-each-ref", "--format=%(refname)", prefix) or ""
        return [ref.removeprefix(prefix) for ref in refs.split()]

    def commit_aside(self, parent: str | None, path: Path, content: str, message: str) -> str:
        """A commit that changes one file, made without the user's HEAD, index or files."""
        name = self.run("rev-parse", "--show-prefix") + path.as_posix()
        blob = self.run("hash-object", "-w", "--stdin", text=content)
        with tempfile.TemporaryDirectory() as folder:
            index = {"GIT_INDEX_FILE": str(Path(folder) / "index")}
            self.run("read-tree", parent or "--empty", **index)
            self.run("update-index", "--add", "--cacheinfo", f"100644,{blob},{name}", **index)
            tree = self.run("write-tree", **index)
        parents = ("-p", parent) if parent else ()
        return self.run("commit-tree", "--no-gpg-sign", tree, *parents, text=message, **self._identity)

    def set_branch(self, branch: str, commit: str) -> None:
        self.run("update-ref", f"refs/heads/{branch}", commit)

    def changed(self, paths: Sequence[Path]) -> bool:
        return bool(self.run("status", "--porcelain", "--ignored", "--", *map(str, paths)))

    def commit_only(self, paths: Sequence[Path], message: str) -> None:
        """Commit these files if they changed. Whatever else the user has staged stays staged."""
        names = [str(path) for path in paths]
        self.run("add", "--force", "--", *names)
        if self.changed(paths):
            self.run("commit", "--quiet", "--only", "--file=-", "--", *names, text=message, **self._identity)

    def tag(self, name: str, message: str) -> None:
        self.run("tag", "--annotate", "--file=-", name, text=message, **self._identity)
