"""Renders a report's tables as text, Markdown and LaTeX, escaping all names and values."""

import re
from collections.abc import Callable, Iterable

from tercet.reports.report import Report
from tercet.reports.section_table import build_section_table
from tercet.reports.table import Column, Table

EXCLUDED_RUNS_TITLE = "Not compared"
# An underscore inside a word is literal. `:`, `.` and `@` are escaped only in possible autolinks.
_MARKDOWN_SYNTAX = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|@(?=\S*\.)"
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # `\\` would parse them as arguments
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
    **{"`": r"\`{}", '"': r'\texttt{"}'},
}


def render_text(report: Report) -> str:
    blocks = [render_tables_as_text(map(build_section_table, report.sections))]
    if report.excluded_runs:
        blocks.append("\n  ".join([f"{EXCLUDED_RUNS_TITLE}:", *format_excluded_runs(report)]))
    return "\n\n".join(blocks) + "\n"


def render_tables_as_text(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        lines = ("  ".join(cells).rstrip() for cells in _align_rows(table, str))
        blocks.append("\n".join([f"{table.title}. {table.caption}", *lines, *table.notes]))
    return "\n\n".join(blocks)


def render_markdown(report: Report) -> str:
    blocks = [render_tables_as_markdown(map(build_section_table, report.sections))]
    if report.excluded_runs:
        # The prefix prevents a name such as `1.` or `- x` from starting a nested list.
        items = (f"- Directory {escape_markdown(line)}" for line in format_excluded_runs(report))
        blocks += [f"## {EXCLUDED_RUNS_TITLE}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def render_tables_as_markdown(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        blocks += [f"## {escape_markdown(table.title)}", escape_markdown(table.caption)]
        blocks += [render_markdown_cells(table), *map(escape_markdown, table.notes)]
    return "\n\n".join(blocks)


def render_markdown_cells(table: Table) -> str:
    """Render the header and rows of `table`, without its title, caption and notes."""
    header, *body = ([*map(str.strip, cells)] for cells in _align_rows(table, escape_markdown))
    alignments = ["--:" if column.is_numeric else "---" for column in table.visible_columns]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, alignments, *body))


def escape_markdown(text: str) -> str:
    return re.sub(_MARKDOWN_SYNTAX, r"\\\g<0>", text, flags=re.IGNORECASE)


def render_latex(report: Report) -> str:
    """Render one `table` environment per section. The output needs no LaTeX package."""
    lines = []
    for table in map(build_section_table, report.sections):
        header, *body = (" & ".join(cells) + r" \\" for cells in _align_rows(table, escape_latex))
        caption = escape_latex(" ".join([f"{table.title}.", table.caption, *table.notes]))
        alignment = "".join("r" if column.is_numeric else "l" for column in table.visible_columns)
        lines += [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *body]
        lines += [r"\hline", r"\end{tabular}", r"\end{table}", ""]
    for line in format_excluded_runs(report):
        lines.append(f"% {EXCLUDED_RUNS_TITLE}: {escape_latex(line)}\n")
    return "\n".join(lines)


def escape_latex(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(character, character) for character in text)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # prevents dash and quote ligatures


def format_excluded_runs(report: Report) -> list[str]:
    return [f"{run.name}: {run.reason}" for run in report.excluded_runs]


def _align_rows(table: Table, escape: Callable[[str], str]) -> Iterable[tuple[str, ...]]:
    """Return the header and the rows, with each cell padded to the width of its column."""
    return zip(*(_pad_column(column, escape) for column in table.visible_columns), strict=True)


def _pad_column(column: Column, escape: Callable[[str], str]) -> list[str]:
    annotation_width = max(len(escape(cell.annotation)) for cell in column.cells)
    texts = [escape(column.title)]
    for cell in column.cells:
        suffix = f" {escape(cell.annotation):{annotation_width}}" if annotation_width else ""
        texts.append(escape(cell.text) + suffix)
    width = max(map(len, texts))
    return [text.rjust(width) if column.is_numeric else text.ljust(width) for text in texts]
