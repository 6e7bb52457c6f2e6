"""Real models, downloaded on first use."""

import pytest

from optimizer.background import together, wait
from optimizer.models.base import Model
from optimizer.models.client import connect

pytest.importorskip("ctranslate2")


@pytest.mark.parametrize(
    ("name", "question", "answer"),
    [
        ("google/flan-t5-small", "Translate to German: My house is small.", "Haus"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?", "Paris"),
    ],
)
def test_a_local_model_answers_in_batches_and_names_a_case_that_is_too_long(name, question, answer):
    model = connect(Model(name=f"local/{name}", max_tokens=12, options={"compute_type": "float32"}))
    texts = [question, "Say yes.", "word " * 9000]
    first, _, long = wait(together(model.send([{"role": "user", "content": text}]) for text in texts))
    assert answer in first.text
    assert first == wait(model.send([{"role": "user", "content": question}]))
    assert (long.finish, "too long" in long.text) == ("blocked", True)
