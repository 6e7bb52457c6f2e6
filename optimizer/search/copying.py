"""Whether an edit copies text from a case. Such an edit memorises, and may leak a customer's words."""

import re
from collections.abc import Iterator, Sequence

from optimizer.cases.grouping import tokens

UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
NAME = r"[A-ZÀ-ÖØ-ÞА-Я][a-zß-öø-ÿа-я]+"
FULL_NAME = re.compile(rf"\b(?=({NAME}[ -]{NAME})\b)")
NAME_IN_SENTENCE = re.compile(rf"(?<=[\w,] )({NAME})\b")
IDENTIFIER = re.compile(r"[\w.+-]+@[\w.-]+\w|[A-Za-z-]*\d{5,}")
# Without capitals, a name shows by its surname or its title. The exceptions are everyday words.
UNSPACED_NAME = re.compile(
    r"(?=((?<![主夸紧一这感行])[王李张刘陈杨赵吴徐孙朱郭郑梁宋韩冯邓曹彭](?![述旧的了和])[\u4e00-\u9fff]"
    r"|[黄周林胡罗唐马何高谢][\u4e00-\u9fff]{2}|[\u4e00-\u9fff]{1,2}(?:先生|女士|さん|様)))"
)


def _spaced(text: str) -> str:
    return f" {' '.join(tokens(text))} "


class Originality:
    """`sample` tells what is particular to a case from what most cases say. `known` is the user's own text."""

    def __init__(self, sample: Sequence[str], known: str) -> None:
        self.sample = [_spaced(text) for text in sample]
        self.known = _spaced(known)
        self.plain_words = set(re.findall(r"\b[a-z]+\b", " ".join([known, *sample])))
        self.shown: dict[str, str] = {}  # spaced, by id
        self.sentences: dict[str, str] = {}  # of the shown cases, by their spaced form
        self.names: set[str] = set()

    def show(self, case_id: str, text: str) -> None:
        """Note a case that the proposer has seen."""
        if case_id not in self.shown:
            self.shown[case_id] = "\n".join(map(_spaced, text.split("\n")))
            self.names |= {*NAME_IN_SENTENCE.findall(text), *FULL_NAME.findall(text)}
            for sentence in re.split(r"[.!?。！？\n]", text):
                if len(tokens(sentence)) >= (6 if UNSPACED.search(sentence) else 4):
                    self.sentences[_spaced(sentence)] = sentence.strip()

    def copied(self, text: str) -> str | None:
        """The passage of the text that comes from one of the shown cases, if any."""
        source = "\n".join(self.shown.values())
        for passage, most in self._suspects(text):
            needle = _spaced(passage)
            if needle in source and needle not in self.known:
                cases = sum(needle in case for case in self.sample)
                if cases <= max(2, most * len(self.sample)):
                    return passage
        return None

    def _suspects(self, text: str) -> Iterator[tuple[str, float]]:
        """Passages, each with the share of cases above which it is common wording."""
        words, spaced = tokens(text), _spaced(text)
        for start in range(len(words)):
            for length, most in ((8, 0.5), (6, 0.02)):
                size = length * 4 // 3 + 1 if UNSPACED.match(words[start]) else length
                if start + size <= len(words):
                    yield " ".join(words[start : start + size]), most
        yield from ((sentence, 0.02) for needle, sentence in self.sentences.items() if needle in spaced)
        for name in sorted(self.names & {*re.findall(rf"\b{NAME}\b", text), *FULL_NAME.findall(text)}):
            mid_sentence = " " in name or name in NAME_IN_SENTENCE.findall(text)
            if not self.plain_words.issuperset(tokens(name)):
                yield name, 0.2 if mid_sentence else 0
        yield from ((name, 0.2) for name in UNSPACED_NAME.findall(text))
        yield from ((code, 0) for code in IDENTIFIER.findall(text))
