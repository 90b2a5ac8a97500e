"""The arguments of the `tercet` command. Slow imports are deferred until a command runs."""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tercet.cli import report, reproduce
from tercet.common.errors import TercetError
from tercet.common.startup import optimize_imports

_HYDRA_COMMANDS = {
    "train": "train a model, as in: tercet train model=complex data=folder data.path=facts.csv",
    "evaluate": "test a checkpoint again, as in: tercet evaluate checkpoint=RUN/best.ckpt",
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments and arguments[0] in _HYDRA_COMMANDS:
        from tercet.cli import hydra_apps

        sys.argv[1:] = arguments[1:]
        return getattr(hydra_apps, arguments[0])()
    parser = _build_parser()
    options, unparsed = parser.parse_known_args(_join_name_arguments(arguments))
    has_unknown_flag = any(argument.startswith("-") for argument in unparsed)
    if unparsed and ("overrides" not in options or has_unknown_flag):
        parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
    if unparsed:  # argparse does not resume a list of positionals after a flag
        options.overrides += unparsed
    try:
        _run_command(options)
        sys.stdout.flush()
    except TercetError as error:
        _flush_or_discard_stdout()
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`
        _flush_or_discard_stdout()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _flush_or_discard_stdout()
        sys.exit(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.")


def _run_command(options: argparse.Namespace) -> None:
    if options.command == "report":  # needs none of the model code
        return report.run_report(options)
    if options.command == "reproduce":
        return reproduce.run_reproduce(options)
    with optimize_imports():
        from tercet.cli import commands

    getattr(commands, f"run_{options.command}")(options)


def _flush_or_discard_stdout() -> None:
    """Discard output that cannot be written, or the interpreter would fail to flush it at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _join_name_arguments(arguments: list[str]) -> list[str]:
    """Rewrite `--head -x` as `--head=-x`, because a name may begin with a dash."""
    remaining, joined = iter(arguments), []
    for argument in remaining:
        name = next(remaining, None) if argument in ("--head", "--relation", "--tail") else None
        joined.append(argument if name is None else f"{argument}={name}")
    return joined


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tercet", description="Find missing and wrong facts in a knowledge graph."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    for name, summary in _HYDRA_COMMANDS.items():
        add_command(name, summary)

    predict = add_command("predict", "predict the missing head, relation or tail of a triple")
    _add_checkpoint_arguments(predict)
    _add_graph_argument(predict)
    for part in ("head", "relation", "tail"):
        predict.add_argument(f"--{part}", metavar="NAME", help="an id or a label")
    predict.add_argument(
        "--type", action="append", metavar="TYPE", help="only entities of this type; repeatable"
    )
    predict.add_argument(
        "--queries", type=Path, metavar="FILE", help="triples with one part empty or written ?"
    )
    predict.add_argument("--top", type=int, default=10, metavar="N", help="answers per query (10)")
    predict.add_argument("--include-known", action="store_true", help="also list known facts")
    predict.add_argument(
        "--reasons", type=int, default=3, metavar="N", help="rules shown for each answer (3)"
    )
    _add_output_arguments(predict)
    _add_layout_arguments(predict)

    score = add_command("score", "give each triple in a file a score, a probability and a verdict")
    _add_checkpoint_arguments(score)
    _add_graph_argument(score)
    score.add_argument("file", type=Path, metavar="FILE")
    score.add_argument("--sort", action="store_true", help="sort by ascending probability")
    _add_output_arguments(score)
    _add_layout_arguments(score)

    rerank = add_command("rerank", "reorder a search engine's results for each user")
    _add_checkpoint_arguments(rerank)
    rerank.add_argument("file", type=Path, metavar="FILE", help="columns query, user and document")
    for kind in ("query", "document"):
        rerank.add_argument(
            f"--{kind}-vectors", type=Path, metavar="FILE", help="vectors of new names"
        )
    _add_output_arguments(rerank)
    _add_layout_arguments(rerank)

    export = add_command("export", "write a model's named vectors, or all its weights")
    _add_checkpoint_arguments(export)
    export.add_argument("--relations", action="store_true", help="instead of the entities")
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: print")
    export.add_argument(
        "--format",
        choices=("word2vec", "parquet", "npz"),
        help="default: by FILE's suffix, else word2vec; npz has all weights",
    )

    mine = add_command("mine", "find rules in a graph")
    mine.add_argument("data", metavar="DATA", help="a file, a directory or a benchmark's name")
    mine.add_argument(
        "--all-facts", action="store_true", help="also mine the facts that a run would hold out"
    )
    _add_rule_arguments(mine, "rules.length=2, rules=typed or seed=1")
    _add_layout_arguments(mine)

    rules = add_command("rules", "write the rules that a model holds, or those in its embeddings")
    _add_checkpoint_arguments(rules)
    rules.add_argument(
        "--curve", type=Path, metavar="FILE", help="also write their precision on the test facts"
    )
    _add_rule_arguments(rules, "rules.lengths=[1,2] or rules.method=truth")

    inspect = add_command("inspect", "show a graph's sizes, degrees, duplicates and leaks")
    inspect.add_argument("data", metavar="DATA", help="a file, a directory or a benchmark's name")
    inspect.add_argument("--nodes", metavar="FILE", help="a table of ids, labels and types")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    _add_layout_arguments(inspect)

    report.add_arguments(add_command("report", "compare the runs under a directory"))
    reproduce.add_arguments(add_command("reproduce", "list the published experiments, or run some"))
    return parser


def _add_checkpoint_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a run's best.ckpt")
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that defines a custom model",
    )


def _add_graph_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--graph",
        type=Path,
        metavar="FILE",
        help="facts to answer from, instead of the training facts; for inductive models",
    )


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: print")
    parser.add_argument(
        "--format",
        choices=("tsv", "csv", "json", "parquet"),
        help="default: by FILE's suffix, else tsv; csv is for spreadsheets",
    )
    parser.add_argument(
        "--json", dest="format", action="store_const", const="json", help="as --format json"
    )


def _add_rule_arguments(parser: argparse.ArgumentParser, examples: str) -> None:
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help=f"such as {examples}"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: print")
    parser.add_argument("--top", type=int, metavar="N", help="only the best N rules")
    parser.add_argument("--format", choices=("tercet", "anyburl"), help="default: tercet")


def _parse_columns(text: str) -> list[int | str]:
    return [int(column) if column.isdecimal() else column for column in text.split(",")]


def _add_layout_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("layout of the input, where it cannot be detected")
    group.add_argument("--separator", choices=("tab", "comma", "semicolon", "pipe", "space"))
    group.add_argument(
        "--columns",
        type=_parse_columns,
        metavar="H,R,T",
        help="the head, relation and tail, by name or by position from 1",
    )
    group.add_argument("--skip-lines", type=int, metavar="N", help="lines above the table")
    for flag, description in {
        "--header": "whether the first row names the columns",
        "--quotes": "whether quotes enclose fields",
        "--trim": "whether to remove spaces around names",
    }.items():
        group.add_argument(flag, choices=("true", "false"), help=description)
    group.add_argument("--encoding", metavar="NAME", help="default: UTF-8")
