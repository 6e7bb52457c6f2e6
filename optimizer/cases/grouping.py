"""Which cases are tied together: by their group, as duplicates, or as near-duplicates."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from optimizer.cases.case import Case
from optimizer.files import fold

# Scripts without spaces have a token for each character.
TOKEN = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
ALIKE = 0.7  # share of all their word pairs that near-duplicates have in common
ALIKE_RARE = 0.5  # the same for rare word pairs: cases from one template differ in just those
CHUNK = 4000


def tokens(text: str) -> list[str]:
    return TOKEN.findall(fold(text))


def clusters(cases: Sequence[Case], fields: Sequence[str]) -> list[int]:
    """A number for each case, which tied cases share."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first: dict[tuple[str, object], int] = {}
    ties, distinct = [], []
    for i, case in enumerate(cases):
        text = case.text(fields)
        twin = first.setdefault(("text", " ".join(tokens(text)) or text), i)
        distinct += [i] if twin == i else []
        ties.append((i, twin))
        ties += [
            (i, first.setdefault((key, case.row[key]), i))
            for key in ("group", "_cluster")
            if case.row.get(key)
        ]
    del first
    ties += [(distinct[a], distinct[b]) for a, b in _near([cases[i] for i in distinct], fields)]
    graph = coo_array((np.ones(len(ties)), np.array(ties).T), shape=(len(cases), len(cases)))
    return list(map(int, connected_components(graph, directed=False)[1]))


def _word_pairs(text: str) -> list[str]:
    words = ["", *tokens(text), ""]
    return list(map(" ".join, zip(words, words[1:], strict=False)))  # noqa: RUF007


def _near(cases: Sequence[Case], fields: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Only cases that share a rare word pair are compared, so the work grows with the cases, not their square."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(
        analyzer=_word_pairs, n_features=2**31 - 1, binary=True, norm=None, dtype=np.float32
    )
    hashed = vectorizer.transform(case.text(fields) for case in cases)
    order = np.argsort(hashed.indices)
    columns = np.empty_like(hashed.indices)
    columns[order] = np.cumsum(np.diff(hashed.indices[order], prepend=-1) != 0, dtype=np.int32) - 1
    del order
    pairs = csr_array((hashed.data, columns, hashed.indptr))
    rare = pairs.copy()
    rare.data = (np.bincount(columns) <= np.clip(len(cases) // 20, 4, 25))[columns].astype(np.float32)
    rare.eliminate_zeros()
    sizes, rare_sizes, transposed = np.diff(pairs.indptr), np.diff(rare.indptr), rare.T.tocsr()
    for start in range(0, len(cases), CHUNK):
        shared = (rare[start : start + CHUNK] @ transposed).tocoo()
        a, b = shared.row + start, shared.col
        likely = (a < b) & (_overlap(shared.data, rare_sizes[a], rare_sizes[b]) >= ALIKE_RARE)
        a, b = a[likely], b[likely]
        alike = _overlap(pairs[a].multiply(pairs[b]).sum(axis=1), sizes[a], sizes[b]) >= ALIKE
        yield from zip(a[alike].tolist(), b[alike].tolist(), strict=True)


def _overlap(shared: NDArray[np.float32], a: NDArray[np.intp], b: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.asarray(shared / (a + b - shared), dtype=float)
