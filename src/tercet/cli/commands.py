"""The implementations of the `tercet` commands that take flags instead of Hydra overrides."""

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tercet.common.errors import SkippedRowsWarning, TercetError, build_unknown_name_error
from tercet.common.startup import optimize_imports
from tercet.config.composition import (
    compose_config,
    flatten_config,
    import_modules,
    list_choices,
)
from tercet.readers import Format, ReaderContext, Source, read_triples
from tercet.search.reader import read_clicks
from tercet.serving.errors import UncalibratedWarning
from tercet.serving.formats import EXPORT_FORMATS, TABLE_FORMATS, choose_format, choose_rule_format
from tercet.serving.labels import sanitize_text
from tercet.serving.protection import (
    check_output_path,
    list_checkpoint_files,
    list_config_files,
    list_data_files,
)
from tercet.serving.tables import write_table, write_vectors

if TYPE_CHECKING:
    from tercet.serving.predictor import Predictor
    from tercet.serving.rule_set import RuleSet


def run_predict(options: Namespace) -> None:
    names = options.head, options.relation, options.tail
    if sum(name is not None for name in names) != (0 if options.queries else 2):
        raise TercetError("Give two of --head, --relation and --tail, or else --queries FILE.")
    output_format = _check_output(options, TABLE_FORMATS, options.queries)
    arguments = {name: vars(options)[name] for name in ("top", "include_known", "reasons", "type")}
    predictor = _load_predictor(options)
    with _report_warnings():
        if options.queries:
            queries = _read_input(options.queries, options, blanks=True)
            table = predictor.predict_many(
                queries, source_location=f"{options.queries}, line", **arguments
            )
        else:
            table = predictor.predict_table(names, **arguments)
    _write_answers(table, options, output_format)


def _write_answers(table: pl.DataFrame, options: Namespace, output_format: str) -> None:
    from tercet.serving.explanations import flatten_explanations, format_terminal_lines

    if "reasons" not in table or output_format in ("json", "parquet"):
        write_table(table, options.output, output_format)
    elif options.output or options.format or not sys.stdout.isatty():
        write_table(flatten_explanations(table), options.output, output_format)
    else:
        print(*format_terminal_lines(table), sep="\n")


def run_score(options: Namespace) -> None:
    output_format = _check_output(options, TABLE_FORMATS, options.file)
    predictor = _load_predictor(options)
    triples = _read_input(options.file, options)
    with _report_warnings():
        table = predictor.judge(triples, f"{options.file}, line")
    if options.sort:
        sort_column = "probability" if table["probability"].count() else "score"
        table = table.sort(sort_column, nulls_last=True, maintain_order=True)
    write_table(table, options.output, output_format)


def run_rerank(options: Namespace) -> None:
    from tercet.data.vectors import read_vectors

    vector_paths = {"query": options.query_vectors, "document": options.document_vectors}
    output_format = _check_output(options, TABLE_FORMATS, options.file, *vector_paths.values())
    predictor = _load_predictor(options)
    log = _read_input(options.file, options, partial(read_clicks, need_clicks=False))
    vectors = (
        read_vectors(Source(path), set(log[column])) if path else None
        for column, path in vector_paths.items()
    )
    write_table(predictor.rerank_parsed_log(log, *vectors), options.output, output_format)


def run_export(options: Namespace) -> None:
    output_format = _check_output(options, EXPORT_FORMATS)
    predictor = _load_predictor(options)
    if output_format == "npz":
        predictor.export_weights(options.output)
    else:
        _export_vectors(predictor, options, output_format)


def _export_vectors(predictor: Predictor, options: Namespace, output_format: str) -> None:
    with _report_warnings():
        names, vectors = predictor.vectors("relations" if options.relations else "entities")
    all_names = predictor.relations if options.relations else predictor.entities
    labels = None
    if all_labels := predictor.relation_labels if options.relations else predictor.labels:
        labels_by_name = dict(zip(all_names, all_labels, strict=True))
        labels = [labels_by_name[name] or None for name in names]
        if output_format == "word2vec":
            _print_note("word2vec text cannot hold labels. A .parquet or .npz output has them.")
    if encoded_count := write_vectors(names, labels, vectors, options.output, output_format):
        _print_note(
            f"word2vec text cannot hold spaces: {encoded_count:,} names are percent-encoded."
        )


def run_mine(options: Namespace) -> None:
    with optimize_imports():
        from tercet.pipeline.mining import compose_mining_config, mine_from_config

    overrides = _get_overrides(options, "rules", "rules.", "data.", "seed")
    data = Path(options.data) if _is_path(options.data) else options.data
    layout = {f"data.{name}": value for name, value in _get_layout_options(options).items()}
    config = compose_mining_config(data, overrides, layout)
    check_output_path(options.output, list_config_files(config))
    choose_rule_format(options.output, options.format)
    _write_rules(mine_from_config(config, all_facts=options.all_facts), options)


def run_rules(options: Namespace) -> None:
    with optimize_imports():
        from tercet.pipeline.mining import precision_curve

    overrides = _get_overrides(options, "rules.", "data.path")
    config = compose_config(["data=folder", "rules=checkpoint", *overrides])
    curve_path = options.curve
    predictor = _load_predictor(options)
    stored_data = predictor.config.get("data", {})  # absent after a plain Lightning Trainer
    data_path = config["data"]["path"] or stored_data.get("path")
    moved_config = predictor.config | {"data": stored_data | {"path": data_path}}
    for output_path in (options.output, curve_path):
        check_output_path(output_path, [*predictor.input_paths, *list_config_files(moved_config)])
    if curve_path and options.output and curve_path.resolve() == options.output.resolve():
        raise TercetError("--output and --curve must be different files.")
    choose_rule_format(options.output, options.format)
    curve_format = choose_format(curve_path, TABLE_FORMATS)
    settings = {key: value for key, value in config["rules"].items() if key not in ("name", "path")}
    rule_set = predictor.rules(**settings)
    _write_rules(rule_set, options)
    if curve_path:
        curve = precision_curve(
            options.checkpoint, rule_set[: options.top], {"data.path": data_path}
        )
        write_table(curve, curve_path, curve_format)


def run_inspect(options: Namespace) -> None:
    from tercet.data.loading import read_graph
    from tercet.data.settings import DataSettings
    from tercet.graph.inspection import inspect_graph
    from tercet.graph.schema import format_schema
    from tercet.search.loading import load_click_graph

    name = options.data
    data = {"path": name} if _is_path(name) else compose_config([f"data={name}"])["data"]
    data |= {"nodes": options.nodes} if options.nodes else {}
    settings = DataSettings.parse(data | _get_layout_options(options), "--")
    context = ReaderContext(settings, uses_flags=True)
    is_click_log = settings.kind != "triples"
    graph = (
        load_click_graph(settings, None, context) if is_click_log else read_graph(settings, context)
    )
    report = inspect_graph(graph)
    for note in graph.notes:
        _print_note(note)
    if options.json:
        print(json.dumps(report, indent=1))
        return
    schema = report.pop("schema", {})
    for key, value in flatten_config(report).items():
        print(f"{key.replace('.', ': ').replace('_', ' '):42}{value:>12,}")
    if schema:
        print("\nschema", *map(sanitize_text, format_schema(schema)), sep="\n")


def _is_path(data: str) -> bool:
    """Whether `data` is an existing path. Raises TercetError unless it is that or a benchmark."""
    if not (exists := Path(data).expanduser().exists()) and data not in list_choices("data"):
        raise build_unknown_name_error("file, directory or benchmark", data, list_choices("data"))
    return exists


def _get_overrides(options: Namespace, *allowed_keys: str) -> list[str]:
    """The validated KEY=VALUE arguments. An allowed key that ends in a dot is a prefix."""
    if options.top is not None and options.top < 1:
        raise TercetError(f"--top must be at least 1; got {options.top}.")
    for override in options.overrides:
        key, equals, _ = override.partition("=")
        if not equals or (
            key not in allowed_keys and key.partition(".")[0] + "." not in allowed_keys
        ):
            keys = ", ".join(f"{key}{'KEY' * key.endswith('.')}=VALUE" for key in allowed_keys)
            raise TercetError(f"tercet {options.command} takes {keys}, and not {override!r}.")
    return options.overrides


def _write_rules(rule_set: RuleSet, options: Namespace) -> None:
    for note in rule_set.notes:
        _print_note(note)
    rule_set = rule_set[: options.top]
    is_for_terminal = not (options.output or options.format) and sys.stdout.isatty()
    if is_for_terminal and len(rule_set) and (rule_set.labels or rule_set.relation_labels):
        print(*rule_set.format_lines(), sep="\n")
        _print_note("These rules show labels. For a rule file, add --output FILE.")
        return
    written_count = rule_set.save(options.output, options.format)
    if omitted_count := len(rule_set) - written_count:
        _print_note(f"AnyBURL's format cannot hold {omitted_count:,} negated or unsupported rules.")
    if options.output or not written_count:
        _print_note(f"Wrote {written_count:,} rules.")


def _load_predictor(options: Namespace) -> Predictor:
    """The checkpoint's predictor. Refuses an output path that the checkpoint's run read."""
    with optimize_imports():
        from tercet.data.loading import read_inference_graph
        from tercet.serving.predictor import Predictor

    import_modules(options.imports)
    graph = None
    if graph_path := getattr(options, "graph", None):
        graph = read_inference_graph(
            str(graph_path), Format.parse(_get_layout_options(options), "--"), flags=True
        )
    predictor = Predictor(options.checkpoint, graph)
    check_output_path(options.output, predictor.input_paths)
    for note in predictor.model.graph.notes if graph else ():
        _print_note(note)
    return predictor


def _get_layout_options(options: Namespace) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(options).items()
        if name in Format.model_fields and value is not None
    }


def _read_input(
    path: Path,
    options: Namespace,
    read: Callable[[Source, ReaderContext], pl.DataFrame] = read_triples,
    blanks: bool = False,
) -> pl.DataFrame:
    context = ReaderContext(
        Format.parse(_get_layout_options(options), "--"), allows_empty_names=blanks, uses_flags=True
    )
    rows = read(Source(path), context)
    for note in context.notes:
        _print_note(note)
    return rows


def _check_output(options: Namespace, formats: Mapping[str, str], *input_paths: Path | None) -> str:
    """Check `options.output` against the command's arguments, and return the output format."""
    graph_paths = list_data_files(options.graph) if getattr(options, "graph", None) else []
    run_paths = list_checkpoint_files(options.checkpoint)
    check_output_path(options.output, [*input_paths, *graph_paths, *run_paths])
    return choose_format(options.output, formats, options.format)


@contextmanager
def _report_warnings() -> Iterator[None]:
    """Print Tercet's warnings as notes, and other warnings as usual."""
    show_warning = warnings.showwarning

    def show_note(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if isinstance(message, SkippedRowsWarning | UncalibratedWarning):
            _print_note(str(message))
        else:
            show_warning(message, *arguments, **options)

    with warnings.catch_warnings(action="always", category=SkippedRowsWarning):
        warnings.simplefilter("always", UncalibratedWarning)
        warnings.showwarning = show_note
        yield


def _print_note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)
