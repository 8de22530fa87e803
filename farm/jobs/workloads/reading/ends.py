"""Reads what lies before and after a model's layers: its embeddings, last norm and heads."""

import re
from collections.abc import Iterator
from dataclasses import replace

import torch

from farm.jobs.workloads.architecture import Ends, Projection
from farm.jobs.workloads.config_file import ConfigKeys
from farm.jobs.workloads.reading.building import Built
from farm.jobs.workloads.reading.parts import Part, part_of

_PER_REQUEST = ("pooler", "classifier", "score", "pre_classifier")
_OTHER_SENSES = re.compile("vision|visual|image|img|audio")


def read_ends(built: Built, file: ConfigKeys, is_encoder: bool) -> Ends:
    """The model's layers must have been taken out of it."""
    config, model = built.config, built.model
    parts = [part for part in part_of(model, {}, "").walk() if not _OTHER_SENSES.search(part.name)]
    projections = list(_projections(built, parts))
    head = Projection("lm_head", config.hidden_size, config.vocab_size, split="n")
    weights = sum(weight.numel() for weight in model.parameters())
    tables = {one.weight for one in model.modules() if isinstance(one, torch.nn.Embedding)}
    looked_up = sum(table.numel() for table in tables)
    is_tied = file.get("tie_word_embeddings") or getattr(config, "tie_word_embeddings", False)
    # A model of several senses keeps the output head outside its language model.
    if not (is_encoder or built.is_as_named or model.get_output_embeddings()):
        projections.append(head)
        weights += head.k * head.n * (not is_tied)
    if is_tied:
        looked_up -= sum(one.k * one.n for one in projections if one.name == head.name)
    # A decoder samples only each request's last token.
    last: tuple[str, ...] = _PER_REQUEST if is_encoder else (*_PER_REQUEST, head.name)
    if "TokenClassification" in type(model).__name__:
        last = ()
    is_listed = any(re.search(r"\.\d+\b", one.name) for one in projections)
    return Ends(
        per_token=tuple(one for one in projections if not one.name.startswith(last)),
        per_request=tuple(one for one in projections if one.name.startswith(last)),
        has_norm=any(part.norm_size is not None for part in parts),
        has_layers=is_listed or any(part.is_convolution for part in parts),
        weights=weights,
        looked_up_weights=max(0, looked_up),
    )


def _projections(built: Built, parts: list[Part]) -> Iterator[Projection]:
    prefix = f"{built.model.base_model_prefix}."
    for matrix in (matrix for part in parts for matrix in part.matrices):
        if matrix.n == built.config.vocab_size:  # each model has its own name for the output head
            yield replace(matrix, name="lm_head", split="n")
        elif not _OTHER_SENSES.search(matrix.name):
            yield replace(matrix, name=matrix.name.removeprefix(prefix))
