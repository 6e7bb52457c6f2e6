"""Whether a judge and the model whose work it judges are kin."""

import re
from collections.abc import Iterable

from optimizer.cases.case import Case
from optimizer.cases.health import some

FAMILIES = {
    "GPT": r"gpt|\bo[134]\b|davinci|codex",
    "Claude": "claude|sonnet|opus|haiku",
    "Gemini": "gemini|gemma|bard",
    "Llama": "llama|vicuna|alpaca",
    "Mistral": "m[ia](s|x|gis|nis)tral|codestral",
    "Qwen": "qwen|qwq",
    "T5": r"\bt5\b|flan",
    **{name: name.lower() for name in ("DeepSeek", "Grok", "SmolLM", "Kimi", "GLM")},
    "Phi": r"\bphi\b",
}


def related(judge: str, generator: str) -> bool:
    # The provider says nothing: openai/ also stands for any server that speaks that protocol.
    names = [name.rpartition("/")[2].lower().replace("_", "-") for name in (judge, generator)]
    return names[0] == names[1] or any(
        all(re.search(kin, name) for name in names) for kin in FAMILIES.values()
    )


def kinship(judge: str, cases: Iterable[Case]) -> list[str]:
    generators = {str(case.row["generator"]) for case in cases if case.row.get("generator")}
    kin = sorted(generator for generator in generators if related(judge, generator))
    advice = "A judge tends to favour its own family: measure that with optimize audit."
    return (
        [f"The judge {judge} shares a model family with the generator {some(kin)}. {advice}"] if kin else []
    )
