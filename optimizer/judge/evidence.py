"""Cleaning the result of running code, so that the judge sees the program and not its surroundings."""

import json
import re
from collections.abc import Mapping
from typing import Any

from optimizer.judge.spec import Evidence, label_key, label_text

STATUSES = ("success", "error", "timeout", "resource exhausted")
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
FRAME = re.compile(r'^\s*File "([^"]+)", line \d+', re.M)
LIBRARY = re.compile(r"site-packages|dist-packages|[/\\]lib[/\\]python|<frozen ")
# Only lines that report progress. An installer's errors are real evidence, and stay.
INSTALLER_NOISE = re.compile(
    r"""\s*(
      Collecting\ [\w.\[\],-]+([<>=!~]=?\S+)?(\ \(from\ .*)?
    | (Downloading|Using\ cached)\ \S+\.(whl|tar\.gz|metadata)\b.* | Requirement\ already\ satisfied:.*
    | Installing\ collected\ packages:.* | Successfully\ (installed|built|uninstalled)\ .*
    | Building\ wheels?\ for\ (?!.*error).* | Created\ wheel\ for\ .* | Stored\ in\ directory:.*
    | Looking\ in\ indexes:.*
    | (Preparing\ metadata|Installing\ build\ dependencies|Getting\ requirements\ to\ build)(?!.*error).*
    | Attempting\ uninstall:.* | Found\ existing\ installation:.* | Uninstalling\ \S+:
    | Defaulting\ to\ user\ installation.* | [━╸╺]{5,}.*B/s.* | \[notice\]\ .*pip.*
    | WARNING:\ (Running\ pip\ as|You\ are\ using\ pip|The\ script\ \S+\ is\ installed).*
    | You\ should\ consider\ upgrading\ via.*
    | (Resolved|Prepared|Installed|Audited)\ \d+\ packages?\ in\ .* | \+\ [\w.-]+==\S+
    | npm\ (warn|WARN|notice)\b.* | added\ \d+\ packages?\b.* | found\ 0\ vulnerabilities
    | \d+\ packages?\ (is|are)\ looking\ for\ funding | (Get|Hit):\d+\ http.* | Reading\ package\ lists.*
    | (Unpacking|Setting\ up)\ \S+\ \(\S+\)\ \.\.\.
    )\s*""",
    re.X,
)


class SetAside(Exception):
    """The result cannot be trusted, so the case is neither judged nor learnt from."""


class Result(dict[str, Any]):
    """Renders whole as `{{ result }}`, and by part as `{{ result.stderr }}`."""

    def __str__(self) -> str:
        head = [f"{key}: {self[key]}" for key in ("status", "exit_code", "time") if self[key] is not None]
        return "\n".join([*head, f"stdout:\n{self['stdout']}", f"stderr:\n{self['stderr']}"])


def clean(fields: Mapping[str, Any], evidence: Evidence) -> dict[str, Any]:
    cleaned = dict(fields)
    for name in evidence.results:
        try:
            cleaned[name] = _result(fields.get(name), evidence.harness)
        except SetAside as cause:
            raise SetAside(f"{name} {cause}") from None
    return cleaned


def _result(raw: Any, harness: re.Pattern[str]) -> Result:
    try:
        raw = json.loads(raw) if isinstance(raw, str) else raw
    except ValueError, RecursionError:
        raw = None
    if not isinstance(raw, Mapping):
        raise SetAside("is not an object with status, exit_code, stdout, stderr and time")
    status, code = label_key(raw.get("status")), label_text(raw.get("exit_code"))
    if status not in STATUSES:
        raise SetAside(f'has the status "{status}", which is not one of {", ".join(STATUSES)}')
    if not re.fullmatch(r"(-?\d{1,10})?", code):
        raise SetAside(f'has the exit code "{code}", which is not a whole number')
    exit_code = int(code) if code else None
    if (status == "success" and exit_code) or (status != "success" and exit_code == 0):
        raise SetAside(f"contradicts itself: status {status} with exit code {exit_code}")
    if label_text(raw.get("time")).startswith("-"):
        raise SetAside("contradicts itself: it took a negative time")
    stdout, stderr = _without_noise(raw.get("stdout")), _without_noise(raw.get("stderr"))
    if _harness_failed(stdout, harness) or _harness_failed(stderr, harness):
        raise SetAside("holds the harness's own traceback")
    return Result(status=status, exit_code=exit_code, stdout=stdout, stderr=stderr, time=raw.get("time"))


def _without_noise(stream: Any) -> str:
    lines = COLOUR.sub("", "" if stream is None else str(stream)).replace("\r\n", "\n").split("\n")
    return "\n".join(line for line in lines if not INSTALLER_NOISE.fullmatch(line)).strip("\n")


def _harness_failed(stream: str, harness: re.Pattern[str]) -> bool:
    """Whether a traceback stays within the harness. One that goes on into the program is the program's."""
    for traceback in stream.split("Traceback (most recent call last):")[1:]:
        paths = FRAME.findall(traceback)
        ours = [path for path in paths if harness.search(path)]
        if ours and all(path in ours or LIBRARY.search(path) for path in paths):
            return True
    return False
