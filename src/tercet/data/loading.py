"""Loads the Graph that a dataset's settings, or data frames, describe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.data.assembly import assemble_graph, sample_entity_ids
from tercet.data.demo import generate_family_tree
from tercet.data.directories import (
    SourcesByRole,
    contains_ids,
    describe_ignored_files,
    find_role_sources,
    get_default_type,
    is_relation_file,
    list_node_sources,
)
from tercet.data.downloads import fetch_files, read_manifest
from tercet.data.pairs import load_pair_graph
from tercet.data.settings import DataSettings, list_inductive_benchmark_files
from tercet.graph.graph import SPLITS, Graph, SplitPolicy
from tercet.graph.inductive import hide_entities, remap_relations
from tercet.graph.metadata import add_rdf_types
from tercet.graph.sparsity import add_sparse_subset
from tercet.graph.splits import split_fold, split_holdout
from tercet.readers import Edges, Format, ReaderContext, Source, read_edges, read_frame_edges
from tercet.readers.names import read_descriptions
from tercet.readers.nodes import extract_nodes
from tercet.readers.openke import read_id_triples
from tercet.readers.plausibility import check_first_row
from tercet.readers.table import NODES
from tercet.readers.tabular import read_table

EdgesByRole = dict[str, list[Edges]]

_TRIPLE_ROLES = (*SPLITS, "valid_negatives", "test_negatives")
_SINGLE_FILE_ROLES = (
    *("entity_ids", "relation_ids", "descriptions"),
    *("query_vectors", "document_vectors", "user_vectors"),
    *("matrix", "gold"),
)
_AUXILIARY_ROLES = (*_SINGLE_FILE_ROLES, "rules", "nodes", "relation_labels")


def load_graph(
    data: DataSettings, descriptions: bool = False, split_policy: SplitPolicy | None = None
) -> Graph:
    """Read the dataset and hold out its missing splits.

    `descriptions` is whether to read its descriptions file. Node tables are always read.
    """
    return _add_splits(_read_files(data, ReaderContext(data), descriptions), data, split_policy)


def read_graph(data: DataSettings, context: ReaderContext, descriptions: bool = False) -> Graph:
    """The dataset with only the splits that its files give."""
    graph = _read_files(data, context, descriptions)
    return graph if data.nodes is False else add_rdf_types(graph)


def read_inference_graph(path: str, layout: Format, flags: bool = False) -> Graph:
    """A graph with separate ids, from a file, a directory or one of GraIL's `_ind` benchmarks."""
    return add_rdf_types(_read_inference_files(path, layout, flags))


def build_graph_from_frames(
    frames: Mapping[str, Any], data: DataSettings, split_policy: SplitPolicy | None = None
) -> Graph:
    """`frames` maps train, and perhaps valid, test and their negatives, to DataFrames."""
    _require_triples(data)
    check_frame_roles(frames, _TRIPLE_ROLES)
    context = ReaderContext(data)
    edges = {
        role: [
            read_frame_edges(
                frame, f"The {role} DataFrame", _build_role_context(context, data, role)
            )
        ]
        for role, frame in frames.items()
    }
    graph = _assemble_with_nodes(edges, _locate_node_option(data), data, context)
    return _add_splits(graph, data, split_policy)


def check_frame_roles(frames: Mapping[str, Any], roles: Sequence[str]) -> None:
    for role in frames.keys() - roles:
        raise build_unknown_name_error("split", role, roles)
    if "train" not in frames:
        raise TercetError("The DataFrames must include one for train.")


def locate_files(
    data: DataSettings, descriptions: bool = False, rules: bool = False
) -> SourcesByRole:
    """The dataset's files, downloaded if need be. The flags include the roles of those names."""
    root = Path(data.path).expanduser() if data.path else None
    if root and not root.exists():
        raise TercetError(f"There is no file or directory {root}.")
    excluded_roles = {
        *([] if descriptions else ["descriptions"]),
        *([] if rules else ["rules"]),
        *(["nodes"] if data.nodes is not None else []),
        *(["relation_labels"] if data.nodes is False else []),
    }
    if data.files:
        sources = _locate_declared_files(data.files, root, excluded_roles)
    elif root:
        sources = find_role_sources(root, rules)
    else:
        raise TercetError("Set data.path to a file of triples, or to a directory of splits.")
    sources = {role: files for role, files in sources.items() if role not in excluded_roles}
    return sources | _locate_node_option(data)


def _locate_node_option(data: DataSettings) -> SourcesByRole:
    return {"nodes": list_node_sources(Path(data.nodes).expanduser())} if data.nodes else {}


def _locate_declared_files(
    files: Mapping[str, str | list[str]], root: Path | None, excluded_roles: set[str]
) -> SourcesByRole:
    """Resolve the `FILE` and `ARCHIVE#MEMBER` entries of `data.files`."""
    entries_by_role = {}
    for role, value in files.items():
        entries = [value] if isinstance(value, str) else value
        if role not in (*_TRIPLE_ROLES, *_AUXILIARY_ROLES) and not role.startswith("test-"):
            known_roles = _TRIPLE_ROLES + _AUXILIARY_ROLES
            raise build_unknown_name_error("role in data.files", role, known_roles)
        if role in _SINGLE_FILE_ROLES and len(entries) != 1:
            raise TercetError(f"data.files.{role} takes one file, not {len(entries)}.")
        if role not in excluded_roles:
            entries_by_role[role] = [entry.partition("#")[::2] for entry in entries]
    names = [*dict.fromkeys(name for entries in entries_by_role.values() for name, _ in entries)]
    if root:
        paths = {
            name: root / (name if (root / name).exists() else Path(name).name) for name in names
        }
    else:
        paths = fetch_files(names, read_manifest())
    return {
        role: [Source(paths[name], member) for name, member in entries]
        for role, entries in entries_by_role.items()
    }


def _require_triples(data: DataSettings) -> None:
    if data.kind != "triples":
        raise TercetError(f"data={data.name} is a click log. Use tercet.search.ClickDataModule.")


def _read_inference_files(path: str, layout: Format, flags: bool = False) -> Graph:
    files = list_inductive_benchmark_files(path)
    options = {name: getattr(layout, name) for name in Format.model_fields}
    options |= {"files": files} if files else {"path": path}
    data = DataSettings.parse(options | {"weight_column": False})  # nothing is trained on it
    return replace(_read_files(data, ReaderContext(data, uses_flags=flags)), origin=path)


def _read_files(data: DataSettings, context: ReaderContext, descriptions: bool = False) -> Graph:
    _require_triples(data)
    if data.name == "demo":
        if data.path:
            raise TercetError("data=demo reads no files. To use data.path, set data=folder.")
        edges = {"train": [Edges(generate_family_tree())]}
        return _assemble_with_nodes(edges, _locate_node_option(data), data, context)
    sources = locate_files(data, descriptions)
    if data.path and not data.files:
        data_path = Path(data.path).expanduser()
        context.notes += describe_ignored_files(data_path, sources.get("nodes", ()))
    if sources.keys() & {"matrix", "gold"}:
        if not sources.keys() >= {"matrix", "gold"}:
            raise TercetError("data.files needs both matrix and gold, or neither.")
        options = data.targets, data.label_share, data.held_out, data.split_seed
        return load_pair_graph(sources["matrix"][0], sources["gold"][0], context, *options)
    edges = {
        role: [
            _read_source(source, sources, _build_role_context(context, data, role))
            for source in files
        ]
        for role, files in sources.items()
        if role not in _AUXILIARY_ROLES
    }
    if not data.files:
        _check_unknown_headers(edges, context)
    graph = _assemble_with_nodes(edges, sources, data, context)
    for source in sources.get("descriptions", ()):
        texts = read_descriptions(source, context)
        graph.descriptions = [texts.get(name, "") for name in graph.entities]
        graph.hashes_descriptions = True
    return graph


def _build_role_context(context: ReaderContext, data: DataSettings, role: str) -> ReaderContext:
    return replace(
        context,
        format=data.formats.get(role, data),
        reads_attributes=True,
        weight_column=data.weight_column,
        is_training_data=role == "train",
        checks_plausibility=role == "train" and not data.files,
    )


def _read_source(source: Source, sources: SourcesByRole, context: ReaderContext) -> Edges:
    if not contains_ids(source) or context.format.columns:
        return read_edges(source, replace(context, is_relation_file=is_relation_file(source)))
    if not sources.keys() >= {"entity_ids", "relation_ids"}:
        raise TercetError(
            f"{source} contains OpenKE ids: give the path of a directory that also contains "
            "entity2id.txt and relation2id.txt."
        )
    vocabulary_sources = sources["entity_ids"][0], sources["relation_ids"][0]
    return Edges(read_id_triples(source, *vocabulary_sources, context))


def _check_unknown_headers(edges_by_role: EdgesByRole, context: ReaderContext) -> None:
    all_edges = [edges for role_edges in edges_by_role.values() for edges in role_edges]
    for edges in edges_by_role["train"]:
        if edges.may_have_unknown_header:
            other_frames = [other.triples for other in all_edges if other is not edges]
            check_first_row(edges.triples, other_frames, edges.source_name, context)


def _assemble_with_nodes(
    edges_by_role: EdgesByRole, sources: SourcesByRole, data: DataSettings, context: ReaderContext
) -> Graph:
    if data.nodes is False:
        return assemble_graph(edges_by_role, context.notes, attaches_metadata=False)
    node_frames = _read_node_tables(edges_by_role, sources.get("nodes", []), data, context)
    graph = assemble_graph(edges_by_role, context.notes, node_frames)
    for source in sources.get("relation_labels", ()):
        with _note_errors(context, is_required=bool(data.files)):
            table = read_table(source, context.reset_layout(), NODES)
            rows = extract_nodes(table, pl.Series(graph.relations), context.notes)
            labels = dict(rows.select("id", "label").drop_nulls().iter_rows())
            graph.relation_labels = [labels.get(name, "") for name in graph.relations]
    return graph


def _read_node_tables(
    edges_by_role: EdgesByRole, sources: list[Source], data: DataSettings, context: ReaderContext
) -> list[pl.DataFrame]:
    """The node frames of `sources`, and of the node tables inside the files of triples."""
    embedded_tables = [
        edges.node_table
        for role_edges in edges_by_role.values()
        for edges in role_edges
        if edges.node_table
    ]
    if not sources and not embedded_tables:
        return []
    entity_sample = sample_entity_ids(edges_by_role["train"])
    context = context.reset_layout()
    context.format = data.formats.get("nodes", context.format)
    node_frames = []
    for source in sources:
        with _note_errors(context, is_required=bool(data.nodes or data.files)):
            table = read_table(source, context, NODES)
            default_type = get_default_type(source)
            node_frames.append(extract_nodes(table, entity_sample, context.notes, default_type))
    for table in embedded_tables:
        with _note_errors(context, is_required=False):
            node_frames.append(extract_nodes(table, entity_sample, context.notes))
    return node_frames


@contextmanager
def _note_errors(context: ReaderContext, is_required: bool) -> Iterator[None]:
    """A table of labels that the user did not name must not prevent loading the triples."""
    try:
        yield
    except TercetError as error:
        if is_required:
            raise
        context.notes.append(f"Ignored a table of labels: {error}")


def _add_splits(graph: Graph, data: DataSettings, split_policy: SplitPolicy | None) -> Graph:
    graph.split_policy = split_policy or SplitPolicy()
    if data.folds:
        valid_fraction = 0 if len(graph.valid) else data.held_out
        graph = split_fold(graph, data.folds, data.fold, valid_fraction, data.split_seed)
    elif not len(graph.valid):
        missing_splits = ["valid"] if len(graph.test) else ["valid", "test"]
        splits = missing_splits if data.held_out else []
        graph = split_holdout(graph, splits, data.held_out, data.split_seed)
    if data.unseen_share:
        graph = _ensure_test_split(graph, data, "unseen_share")
        graph = hide_entities(graph, data.unseen_share, data.split_seed)
    if data.inference_path:
        inference = _read_inference_files(data.inference_path, data)
        inference = remap_relations(inference, graph.relations)
        inference.split_policy = graph.split_policy
        graph.inference = _ensure_test_split(inference, data, "inference_path")
        graph.notes += [f"{data.inference_path}: {note}" for note in graph.inference.notes]
    if data.nodes is not False:
        graph = add_rdf_types(graph)
        graph.inference = graph.inference and add_rdf_types(graph.inference)
    return graph if data.sparsity is None else add_sparse_subset(graph, data.sparsity)


def _ensure_test_split(graph: Graph, data: DataSettings, option: str) -> Graph:
    if len(graph.test):
        return graph
    if not data.held_out:
        raise TercetError(f"data.{option} needs test facts, and data.held_out=0 holds out none.")
    return split_holdout(graph, ["test"], data.held_out, data.split_seed)
