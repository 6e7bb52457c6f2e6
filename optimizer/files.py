"""Reading and writing files so that a crash leaves the old content or the new, never a part."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from optimizer.errors import InputError

MAX_FILE_BYTES = 500_000_000


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """The file as text, without a byte-order mark and with Unix line ends."""
    check_size(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def check_size(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path}: larger than the limit of {limit / 1e6:g} MB. Use a smaller file.")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)


def append_row(path: Path, row: Mapping[str, Any]) -> None:
    """One unbuffered write, so that lines from several processes do not interleave."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        cut_short = file.read(1) not in (b"", b"\n")  # by a crash, which must not spoil this line too
        file.write(b"\n" * cut_short + json_lines([row]).encode(errors="replace"))


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def fold(text: str) -> str:
    """Text without the differences of letter case, width and accent encoding."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def redact(text: str) -> str:
    """The text without the value of any environment variable that is named like a key."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            text = text.replace(value, f"[{name}]")
    return text


def printable(text: str) -> str:
    """The text with control characters spelt out, so that it cannot drive a terminal or break XML."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(controls, lambda match: ascii(match.group())[1:-1], text)


def markdown(text: str) -> str:
    """One line of Markdown that shows the text as it is."""
    return re.sub(r"[\\`*_\[\]<>|#@&~$]", r"\\\g<0>", printable(" ".join(text.split())))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if (minutes := round(seconds / 60)) < 90 else f"{seconds / 3600:.1f} h"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
