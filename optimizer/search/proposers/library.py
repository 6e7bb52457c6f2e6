"""The proposer without a model. It clusters the errors, and offers the clauses that suit the largest clusters."""

import re
import string
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from optimizer.cases.grouping import tokens
from optimizer.judge.prompt import field_name
from optimizer.judge.spec import Spec
from optimizer.search.proposers.protocol import Json

ROLES = {
    "reference": "reference|gold|expected|truth|correct|target|solution",
    "source": "knowledge|context|document|passage|source|article|policy|evidence",
    "question": "question|query|instruction|request|prompt|task|input|message",
}
DIRECTION_WEIGHT = 3  # errors of opposite directions must not share a cluster


class Clause(NamedTuple):
    text: str
    direction: str
    trait: str


def roles(spec: Spec, fields: Sequence[str]) -> dict[str, str]:
    """The judge's own name for each thing that a clause may name."""
    judged = list(map(field_name, spec.data.pair or [spec.data.answer or fields[-1]]))
    found = dict(zip(("first", "second") if spec.data.pair else ("answer",), judged, strict=True))
    for role, pattern in ROLES.items():
        if field := next(
            (one for one in fields if one not in found.values() and re.search(pattern, one)), None
        ):
            found[role] = field
    words = {label: word for word, label in spec.reply.words.items()}
    if spec.positive and spec.negative:
        found |= {
            "yes": words.get(spec.positive, spec.positive),
            "no": words.get(spec.negative, spec.negative),
        }
    if spec.ordered:
        found |= {"low": spec.labels[0], "high": spec.labels[-1]}
    return found | ({"tie": spec.labels[2]} if spec.data.pair and len(spec.labels) == 3 else {})


def clauses(names: dict[str, str]) -> Iterator[Clause]:
    tables = tomllib.loads(Path(__file__).with_name("clauses.toml").read_text(encoding="utf-8"))
    spoken = {
        role: name if role in ("yes", "no", "tie") else name.replace("_", " ") for role, name in names.items()
    }
    for direction, table in tables.items():
        for text, trait in table.items():
            needs = {name for _, name, _, _ in string.Formatter().parse(text) if name}
            if needs <= names.keys() and (trait != "scale" or "low" in names):
                yield Clause(re.sub(r"\bAn (?=[^aeiou])", "A ", text.format(**spoken)), direction, trait)


class LibraryProposer:
    def __init__(self, spec: Spec, fields: Sequence[str]) -> None:
        self.spec, self.names = spec, roles(spec, fields)
        self.clauses = list(clauses(self.names))

    async def ask(self, request: Json) -> Json:
        if request["task"] == "notes" or not request["errors"]:
            return {"text": "", "edits": []}
        present = {line["text"]: line for line in request["lines"]}
        offers = [offer for offer in self._ranked(request["errors"]) if offer["text"] not in present]
        lost = {
            (one["text"], one.get("target", "")): one
            for one in request["rejected"]
            if "patch_size" not in one
        }

        def still_open(target: str) -> list[Json]:
            """What was never tried, then what lost only against an earlier prompt."""
            tried = [offer for offer in offers if lost.get((offer["text"], target), {}).get("earlier_prompt")]
            return [offer for offer in offers if (offer["text"], target) not in lost] + tried

        if request["task"] == "slow_update":
            return {"text": next((offer["text"] for offer in still_open("")), "")}
        # Clauses need not add up, so another may do better in the place of one that is there.
        ours = [present[one.text] for one in self.clauses if present.get(one.text, {}).get("editable")]
        swaps = [
            offer | {"op": "replace", "line": line["id"]}
            for line in ours
            for offer in still_open(line["text"])[:2]
        ]
        swaps = swaps[: request["max_edits"] // 3]
        return {"edits": still_open("")[: request["max_edits"] - len(swaps)] + swaps}

    def _ranked(self, errors: Sequence[Json]) -> list[Json]:
        traits = [self._traits(error) for error in errors]
        names = sorted({name for one in traits for name in one})
        table = np.array([[name in one for name in names] for one in traits], dtype=float)
        weighted = table * [DIRECTION_WEIGHT if name in ("harsh", "lenient") else 1 for name in names]
        model = AgglomerativeClustering(
            n_clusters=None, distance_threshold=DIRECTION_WEIGHT, linkage="complete"
        )
        cluster = model.fit_predict(weighted) if len(errors) > 1 else np.zeros(1)
        # Each error takes on the traits of most of its cluster.
        typical = [
            {n for n, share in zip(names, table[cluster == c].mean(axis=0), strict=True) if share >= 0.5}
            for c in cluster
        ]
        ranked, place = [], dict.fromkeys(("harsh", "lenient", "any"), 0)
        for clause in self.clauses:
            wanted = {clause.direction, clause.trait} - {"", "scale"}
            fixes = [error["id"] for error, has in zip(errors, typical, strict=True) if wanted <= has]
            place[clause.direction] += 1
            worth = (
                (len(fixes) + 1) * (0.6 if clause.direction == "any" else 1) / (place[clause.direction] + 4)
            )
            reason = f"In {len(fixes)} of {len(errors)} train errors, the judge was too {clause.direction}."
            if not fixes or clause.direction == "any":
                reason = "A general clause, not aimed at particular errors."
            ranked.append((worth, {"op": "append", "text": clause.text, "fixes": fixes, "reason": reason}))
        return [offer for _, offer in sorted(ranked, key=lambda pair: -pair[0])]

    def _traits(self, error: Json) -> set[str]:
        spec, label, verdict = self.spec, error["label"], error["verdict"]
        words = {role: tokens(str(error["fields"].get(name, ""))) for role, name in self.names.items()}
        found = {"harsh": label == spec.positive, "lenient": verdict is not None and verdict == spec.positive}
        if spec.ordered and verdict:
            higher = spec.labels.index(verdict) > spec.labels.index(label)
            found = {"harsh": not higher, "lenient": higher}
        if spec.data.pair:
            first, second, *tie = spec.labels
            longer = first if len(words["first"]) > len(words["second"]) else second
            found |= {
                "chose_first": verdict == first,
                "chose_tie": verdict in tie,
                "missed_tie": label in tie,
            }
            found |= {"chose_longer": verdict == longer, "chose_shorter": verdict != longer == label}
        else:
            answer, truth = set(words["answer"]), set(words.get("reference") or words.get("source") or ())
            overlap = len(answer & truth) / max(min(len(answer), len(truth)), 1)
            found |= {
                "short": len(answer) <= 4,
                "long": len(answer) > 4,
                "numbers": any(map(str.isdigit, answer)),
            }
            found |= {"overlaps": overlap >= 0.5, "differs": overlap < 0.5}
        return {"any", *(name for name, holds in found.items() if holds)}
