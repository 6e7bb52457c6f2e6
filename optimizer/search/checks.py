"""What code asks of an edit before a call is spent on it. One that fails is never bent to fit."""

import re
from collections.abc import Iterable

from optimizer.cases.grouping import tokens
from optimizer.judge.prompt import MARKER, Prompt
from optimizer.judge.spec import Spec
from optimizer.records import Edit, Rejection
from optimizer.search.copying import Originality
from optimizer.search.lines import Unfit, apply, parse, slow_text

ROOM_TO_GROW = 4000  # characters, where judge.toml sets no limit
SMALL_WORDS = re.compile(
    "a|an|the|is|are|be|it|its|that|this|which|to|of|in|on|as|if|when|whenever|then|and|you|your|should|must|"
    "do|does|please|always|also|very|really|just|note|remember|make|sure|any|s|的|了|请|要"
)
DECISIVE = re.compile(r".*\d.*|not?|never|t|only|unless|except|without|even|不|没|无|未")
SCALE = re.compile(
    r"(?i)(?:scale|score|rate|rating|grade|评分|打分)[^.\n]{0,40}?(\d+) ?(?:to|-|–|到|至) ?(\d+)"
)
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def alike(first: str, second: str, labels: Iterable[str] = ()) -> bool:
    """Whether one text is the other, lightly reworded."""
    one, other = (
        {
            re.sub(r"(?<=\w{3})(ing|ed|es|e|s)$", "", word)
            for word in tokens(text)
            if not SMALL_WORDS.fullmatch(word)
        }
        for text in (first, second)
    )
    differing, label_words = one ^ other, [word for label in labels for word in tokens(label)]
    if any(
        DECISIVE.fullmatch(word) or any(label.startswith(word) for label in label_words) for word in differing
    ):
        return False
    if not (one and other):
        return tokens(first) == tokens(second)
    shared = len(one & other)
    return len(differing) <= shared / 6 or (len(differing) == 1 and shared >= 4)


class Checks:
    def __init__(self, spec: Spec, start: Prompt, originality: Originality) -> None:
        self.spec, self.originality = spec, originality
        self.labels = [*spec.labels, *spec.reply.words]
        self.max_prompt_chars = spec.search.max_prompt_chars or len(start.text) + ROOM_TO_GROW

    def fit(self, prompt: Prompt, edit: Edit) -> Prompt:
        """The prompt with the edit."""
        edited = apply(prompt, [edit])
        if len(edited.text) > max(self.max_prompt_chars, len(prompt.text)):
            raise Unfit(f"the prompt would pass its limit of {self.max_prompt_chars:,} characters")
        if set(SCALE.findall(edited.text)) != set(SCALE.findall(prompt.text)) and self.spec.ordered:
            ends = {number for scale in SCALE.findall(edited.text) for number in scale}
            if not ends or not ends <= set(self.spec.labels):
                raise Unfit("it changes the scale")
        return edited

    def check(
        self,
        edit: Edit,
        prompt: Prompt,
        rejected: Iterable[Rejection],
        peers: Iterable[Edit],
    ) -> None:
        """`rejected` lost against this prompt. `peers` passed before it in this step."""
        self._text(edit)
        if self.fit(prompt, edit).text == prompt.text:
            raise Unfit("it changes nothing")
        if edit.op != "delete":
            if passage := self.originality.copied(edit.text):
                raise Unfit(f'it copies case text: "{passage}"')
            own = (
                slow_text(prompt).split("\n")
                if edit.op == "slow_update"
                else [edit.target] * (edit.op == "replace")
            )
            whole = [line.text for line in parse(prompt.text)] + prompt.text.split("\n")
            if any(
                line not in own and line.strip() and alike(edit.text, line, self.labels) for line in whole
            ):
                raise Unfit("it repeats a line of the prompt")
        lost = [one.edits[0] for one in rejected if len(one.edits) == 1 and one.stage in ("screen", "gate")]
        if any(self._same(edit, other) for other in lost):
            raise Unfit("it was already rejected against this prompt")
        if any(self._same(edit, other) for other in peers):
            raise Unfit("it repeats another edit of this step")

    def _text(self, edit: Edit) -> None:
        slow = edit.op == "slow_update"
        limit = self.spec.search.max_edit_chars * (2 if slow else 1)
        if edit.op != "delete" and not edit.text:
            raise Unfit("it has no text")
        if len(edit.text) > limit:
            raise Unfit(f"it is longer than {limit} characters")
        if MARKER.search(edit.text):
            raise Unfit("it writes a section marker")
        if CONTROL.search(edit.text) or ("\n" in edit.text and not slow):
            raise Unfit("it holds a line break or a control character")

    def _same(self, edit: Edit, other: Edit) -> bool:
        removed = [one.target if one.op in ("replace", "delete") else None for one in (edit, other)]
        return removed[0] == removed[1] and alike(edit.text, other.text, self.labels)
