"""Working out what a file's columns and labels are."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from optimizer.cases.case import VOTE_COLUMN, votes_in
from optimizer.cases.health import some
from optimizer.cases.tables import Row
from optimizer.errors import InputError
from optimizer.judge.prompt import field_name
from optimizer.judge.spec import BOOLEAN_TWINS, label_key, label_text

MAX_LABELS = 30
LABEL_NAMES = (
    "label",
    r"(human|gold|final|true|expected)_(label|verdict|score|rating|grade|decision|judge?ment)|.*_label|标签|人工标签|ラベル",
    r"human|verdict|decision|judge?ment|grade|rating|score|winner|preference|acceptable|(is_)?correct|pass(ed)?|class|结论",
)
# Said about a case, and not part of it.
ABOUT = re.compile(
    r"(.*_)?(id|idx|index|uuid|key|label|verdict|rationale|notes?|comments?|at|timestamp)|(unnamed|human|judge|annotator|reviewer)(_.*)?|"
    r"group|category|generator|model(_name)?|votes|chosen|golden|split|reason(ing)?|explanation|critique|score|rating"
)
PAIR = re.compile(r"(.+?)_?(a|1)")
ANSWER = re.compile(
    r".*(answer|response|reply|output|completion|summary|candidate|sql|code|回答|回复|答案)(_?[ab12])?"
)
APPROVING = (
    "pass|passed|yes|y|true|1|approve|approved|accept|accepted|acceptable|correct|right|good|ok|safe|valid|relevant|"
    "faithful|grounded|supported|helpful|通过|合格|是|正确|对"
)
REFUSING = (
    "fail|failed|no|n|false|0|reject|rejected|flag|flagged|flag for review|block|deny|wrong|bad|hallucinated|"
    "否|错误|错|拒绝"
)
NEGATION = r"(not |non ?|un|in|ir|不|未)"


def label_columns(columns: Sequence[str], given: str | None, path: Path) -> list[str]:
    if given:
        names = (
            [field_name(given)] if field_name(given) in columns else list(map(field_name, given.split(",")))
        )
        return [require(name, columns, path) for name in names]
    for pattern in LABEL_NAMES:
        found = [column for column in columns if re.fullmatch(pattern, column)]
        if len(found) > 1:
            raise InputError(
                f"{path}: {' and '.join(found)} could each be the label. Choose with --label COLUMN."
            )
        if found:
            return found
    if voters := [column for column in columns if column == "votes" or VOTE_COLUMN.fullmatch(column)]:
        return voters
    raise InputError(f"{path}: no column looks like a label. Pass --label with one of: {', '.join(columns)}.")


def require(name: str, columns: Sequence[str], path: Path) -> str:
    if field_name(name) not in columns:
        raise InputError(f'{path}: no column "{name}". It has: {", ".join(columns)}.')
    return field_name(name)


def group_column(rows: Sequence[Row], columns: Sequence[str]) -> str:
    named = [
        column for column in columns if re.fullmatch(r"group(_id)?|(conversation|question|thread)_id", column)
    ]
    ids = Counter(label_text(row.values.get("id")) for row in rows)
    ids.pop("", None)
    # An id that most rows share with others numbers something larger than a row.
    return named[0] if named else "id" if len(rows) / 10 <= len(ids) <= len(rows) / 1.5 else "group"


def find_labels(rows: Sequence[Row], columns: Sequence[str], path: Path) -> list[str]:
    """One spelling of each label, the commonest."""
    votes = [(row.number, vote) for row in rows for vote in votes_in(row.values, columns)]
    spellings = Counter(vote for _, vote in votes)
    labels: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling in sorted(spellings, key=lambda one: (-spellings[one], one.swapcase())):
        key = label_key(spelling)
        key = BOOLEAN_TWINS[key] if key not in labels and BOOLEAN_TWINS.get(key) in labels else key
        labels.setdefault(key, spelling)
        counts[key] += spellings[spelling]
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(
            f"{path}: {', '.join(columns)} holds {len(labels)} different labels ({some(one[:20] for one in labels)}), "
            f"and a judge needs 2 to {MAX_LABELS}. Check --label."
        )
    for key in labels if len(labels) > 2 else ():
        common = [other for other in labels if counts[other] >= 5 * counts[key]]
        if counts[key] <= 2 and not re.fullmatch(r"[\d.-]+", key):
            number = next(number for number, vote in votes if label_key(vote) == key)
            if near := difflib.get_close_matches(key, common, cutoff=0.7):
                raise InputError(
                    f'{path} row {number}: label "{labels[key]}" looks like a slip for "{labels[near[0]]}". '
                    "Fix the row, or label more such cases."
                )
    return sorted(labels.values(), key=label_key)


def polarity(word: str, others: Sequence[str] = ()) -> int:
    """1 for a word that approves, -1 for one that refuses, else 0."""
    key, keys = label_key(word), [label_key(other) for other in others]
    if re.fullmatch(APPROVING, key) or any(re.fullmatch(NEGATION + re.escape(key), other) for other in keys):
        return 1
    return (
        -1
        if re.fullmatch(f"{REFUSING}|{NEGATION}({'|'.join([APPROVING, *map(re.escape, keys)])})", key)
        else 0
    )


def find_positive(labels: Sequence[str]) -> str | None:
    leanings = [polarity(label, labels) for label in labels]
    if leanings.count(1) == 1:
        return labels[leanings.index(1)]
    return labels[leanings.index(0)] if sorted(leanings) == [-1, 0] else None


def find_pair(fields: Sequence[str], labels: Sequence[str]) -> tuple[tuple[str, str], list[str]] | None:
    """The two fields that are compared, and the labels in the order first, second, tie."""
    for field in fields:
        twin = field[:-1] + ("b" if field.endswith("a") else "2")
        if PAIR.fullmatch(field) and twin in fields and len(labels) <= 3:
            sides = [
                [label for label in labels if re.fullmatch(rf"(\w+ ?)?{side}", label_key(label))]
                for side in (r"(\ba|1|first|left)", r"(\bb|2|second|right)")
            ]
            rest = [label for label in labels if label not in sides[0] + sides[1]]
            if [len(side) for side in sides] == [1, 1] and rest != ["3"]:
                return (field, twin), [*sides[0], *sides[1], *rest]
    return None


def find_answer(fields: Sequence[str]) -> str:
    judged = [field for field in fields if not re.search("reference|gold|expected|correct|参考|标准", field)]
    return ([field for field in judged if ANSWER.fullmatch(field)] or judged or list(fields))[-1]


def numeric_order(labels: Sequence[str]) -> list[str] | None:
    try:
        return sorted(labels, key=float) if len(labels) > 2 else None
    except ValueError:
        return None
