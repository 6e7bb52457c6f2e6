"""The three proposers: a model through DSPy, the clause library, and any program."""

from collections.abc import Sequence
from pathlib import Path

from optimizer.judge.spec import Spec
from optimizer.models.base import Backend, Model
from optimizer.models.client import Client, connect
from optimizer.search.proposers.command import CommandProposer, Program
from optimizer.search.proposers.protocol import Proposer


def model_of(spec: Spec) -> Model:
    if spec.proposer:
        return spec.proposer
    return (
        Model(name="library") if spec.model.is_local else spec.model.model_copy(update={"max_tokens": None})
    )


def backend(spec: Spec, root: Path) -> Backend | None:
    model = model_of(spec)
    if model.name == "library":
        return None
    return Program(model, root) if model.name.startswith("command:") else connect(model, "proposer")


def build(spec: Spec, fields: Sequence[str], client: Client | None) -> Proposer:
    # Imported here, so that a run loads only the libraries of its own proposer.
    if client is None:
        from optimizer.search.proposers.library import LibraryProposer

        return LibraryProposer(spec, fields)
    if isinstance(client.backend, Program):
        return CommandProposer(client)
    from optimizer.search.proposers.model import ModelProposer

    return ModelProposer(client)
