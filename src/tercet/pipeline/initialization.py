"""The first stage of a run: a model with its initial weights."""

import os
from math import ceil
from pathlib import Path

import torch
from torch import Tensor

from tercet.common.memory import require_memory
from tercet.config.components import build_training_arguments
from tercet.config.settings import EntitySettings, RunSettings
from tercet.data.vectors import encode_texts, read_vectors, reduce_vectors
from tercet.graph.graph import Graph
from tercet.graph.words import get_entity_texts
from tercet.inject import attach_injection
from tercet.models import EmbeddingModel, Model, TrainableModel
from tercet.pipeline.trainer import get_launcher_rank
from tercet.readers import Source
from tercet.search.initialization import initialize_from_click_log
from tercet.search.lists import ClickGraph
from tercet.training.optimizer import ROW_OPTIMIZERS
from tercet.training.tables import Table


def build_model(graph: Graph, settings: RunSettings, ranks_all: bool) -> Model:
    """A model with its initial weights, less those of `init` and `pretrain`."""
    torch.manual_seed(settings.seed)
    model = settings.model_class(graph, **settings.model_options)
    if isinstance(model, TrainableModel):
        model.configure_training(**build_training_arguments(settings))
    attach_injection(model, settings.inject)
    if isinstance(core := model.core, EmbeddingModel):
        _require_training_memory(core, settings, ranks_all)
        # `pretrain` initializes its model from the same text, and then overwrites these vectors.
        if not (settings.resume or (settings.pretrain and not settings.init)):
            _initialize_from_encoder(core, settings.entities)
            model.extras["pretrained_word_ids"] = _initialize_words(core, settings.entities)
    if isinstance(graph, ClickGraph):
        initialize_from_click_log(model, graph, settings.entities.length)
    return model


def _require_training_memory(model: EmbeddingModel, settings: RunSettings, ranks_all: bool) -> None:
    row_optimizer = ROW_OPTIMIZERS.get(settings.optimizer.name)
    # Any other optimizer is assumed to need a dense gradient and two moments.
    state_copy_count = row_optimizer.method if row_optimizer else 3
    float_count = _count_training_floats(model, settings.data.batch_size, state_copy_count)
    if ranks_all:
        float_count += 3 * model.entities.count * model.projected_width
    trainer = settings.trainer
    buffer_bytes = (trainer.memory_mb + 2 * settings.evaluation.memory_mb) * 2**20
    is_on_gpu = trainer.device_type == "cuda"
    require_memory(
        int(4 * float_count + buffer_bytes) * (1 if is_on_gpu else trainer.devices),
        f"Training {model.name}",
        "Lower model.dim, data.batch_size or negatives.count.",
        _get_free_gpu_bytes(trainer.devices) if is_on_gpu else None,
    )


def _count_training_floats(model: EmbeddingModel, batch_size: int, state_copy_count: int) -> int:
    """An estimate of the floats that training holds besides the weights themselves."""
    negatives, batch_size = model.negatives, min(batch_size, len(model.graph.train))
    negative_count = model.entities.count if negatives.name == "all" else negatives.count
    pool_count = 1 if negatives.name == "all" else ceil(batch_size / negatives.shared_by)
    weight_floats = sum(weight.numel() for weight in model.parameters())
    relation_floats = sum(weight[0].numel() for weight in model.per_relation.parameters())
    relation_read_count = min(batch_size, 2 * len(model.graph.relations) + batch_size // 16)
    block_size = min(batch_size, max(64, negatives.shared_by % (batch_size + 1)))
    return (
        weight_floats * (1 + state_copy_count)  # the best epoch's copy, and the optimizer state
        + 4 * model.width * (2 * batch_size + pool_count * negative_count)  # rows and gradients
        + 3 * relation_floats * relation_read_count
        + model.count_block_floats(block_size, negative_count)
    )


def _get_free_gpu_bytes(device_count: int) -> int:
    """The free memory of this rank's GPU or, before the ranks start, the least of all theirs."""
    is_rank = get_launcher_rank() is not None
    device_indices = [int(os.environ["LOCAL_RANK"])] if is_rank else range(device_count)
    return min(torch.cuda.mem_get_info(index)[0] for index in device_indices)


def _initialize_from_encoder(model: EmbeddingModel, settings: EntitySettings) -> None:
    graph, table = model.graph, model.entities.table
    if settings.encoder and table:
        vectors = encode_texts(get_entity_texts(graph), settings.encoder)
        train_count = graph.count_entities_up_to_split("train")
        vectors = reduce_vectors(vectors, model.width, train_count, settings.length)
        _assign_vectors(table, torch.arange(len(vectors)), vectors)


def _initialize_words(model: EmbeddingModel, settings: EntitySettings) -> Tensor | None:
    """Load `settings.vectors`, if set, and return the ids of the words that the file has."""
    graph, vocabulary, table = model.graph, model.entities.vocabulary, model.entities.words
    if not (settings.vectors and table):
        return None
    source = Source(Path(settings.vectors).expanduser())
    vectors_by_word = read_vectors(source, vocabulary, fold=True)
    words = [word for word in vocabulary if word in vectors_by_word]
    word_ids = torch.tensor([vocabulary[word] for word in words])
    train_words = table.members[: table.starts[graph.count_entities_up_to_split("train")]]
    train_count = int((word_ids <= train_words.max()).sum()) or len(word_ids)
    vectors = torch.stack([vectors_by_word[word] for word in words])
    vectors = reduce_vectors(vectors, model.width, train_count, settings.length)
    _assign_vectors(table, word_ids, vectors)
    graph.notes.append(f"{len(word_ids):,} of {len(vocabulary):,} words start pretrained.")
    return word_ids


def _assign_vectors(table: Table, ids: Tensor, vectors: Tensor) -> None:
    """Narrower vectors fill the first coordinates, and the others stay random."""
    rows = table.weight.detach()[ids]
    rows[:, : vectors.shape[1]] = vectors
    table.assign_rows(ids, rows)
