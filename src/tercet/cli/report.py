"""The `tercet report` command."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tercet.common.errors import TercetError
from tercet.common.files import open_output
lazy from tercet.reports.csv_export import write_csv
lazy from tercet.reports.formats import render_latex, render_markdown, render_text
lazy from tercet.reports.page import GENERATOR_TAG, render_html
lazy from tercet.reports.publishing import publish_report
lazy from tercet.reports.report import Report, build_report

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv", ".tex": "latex"}
_DEFAULT_OUTPUT = Path("report.html")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUNS", help="directories to search for runs")
    add(
        "-o",
        "--output",
        type=Path,
        action="append",
        metavar="FILE",
        help=f"an .html, .md, .csv or .tex file to write; may be repeated ({_DEFAULT_OUTPUT})",
    )
    add(
        "--format",
        choices=("text", "markdown", "csv", "latex"),
        default="text",
        help="the format of the printed table (text)",
    )
    add("--metric", metavar="NAME", help="the validation metric to rank by, such as hits@10")
    add("--against", type=Path, metavar="RUN", help="the reference run for gaps (the best row)")
    add("--wandb", action="store_true", help="also publish the report on Weights & Biases")
    add("--wandb-project", default="tercet", metavar="NAME", help="the wandb project (tercet)")
    add("--wandb-entity", metavar="NAME", help="the wandb entity (the account's default)")


def run_report(arguments: Namespace) -> None:
    output_paths = [path.expanduser() for path in arguments.output or [_get_default_output()]]
    for path in output_paths:
        if path.suffix.lower() not in _FORMATS:
            raise TercetError(f"Unknown output format of {path}: use .html, .md, .csv or .tex.")
    content = build_report(arguments.runs, arguments.metric, arguments.against, output_paths)
    # The files are written first, because the reader of standard output may close the pipe.
    for path in output_paths:
        _write_report(content, _FORMATS[path.suffix.lower()], path)
    _write_report(content, arguments.format, None)
    print(f"Wrote {', '.join(map(str, output_paths))}", file=sys.stderr)
    if arguments.wandb:
        url = publish_report(content, arguments.wandb_project, arguments.wandb_entity)
        print(f"Published at {url}", file=sys.stderr)


def _get_default_output() -> Path:
    """Raises TercetError if the default file exists and Tercet did not write it."""
    if _DEFAULT_OUTPUT.is_file():
        with _DEFAULT_OUTPUT.open("rb") as stream:
            if GENERATOR_TAG.encode() not in stream.read(1000):
                raise TercetError(
                    f"{_DEFAULT_OUTPUT} is not a Tercet report. Set the output file with -o."
                )
    return _DEFAULT_OUTPUT


def _write_report(report: Report, output_format: str, output_path: Path | None) -> None:
    """Write to standard output if `output_path` is None."""
    if output_format == "csv":
        write_csv(report, output_path)
        return
    render = {
        "text": render_text,
        "markdown": render_markdown,
        "latex": render_latex,
        "html": render_html,
    }[output_format]
    rendered = render(report).encode()
    with open_output(output_path) as stream:
        stream.write(rendered)
