"""Escaping in every output format, and the validation of the command's arguments."""

import csv
import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tercet.reports.formats import escape_latex, escape_markdown

NAMES = [
    "=HYPERLINK(1)",
    "a|b *c* _d_ `e` [f](g) <b>h</b> &amp; ~~i~~",
    r"50% \input{x} $y$ #1 a&b ^_^",
    'São, "Paulo"; 007',
]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture
def named_runs(make_run):
    for index, name in enumerate(NAMES):
        make_run({"entities.vectors": name}, val_mrr=1 - index / 10, test_mrr=1 / 3)


def test_markdown_report_preserves_names(named_runs, run_report):
    rendered = MARKDOWN.render(run_report("--format", "markdown"))
    cells = [html.unescape(cell) for cell in re.findall(r"<td>(.*)</td>", rendered)]
    assert cells[1::2] == NAMES
    assert not re.search("<(b|em|a|code|s)[ >]", rendered)


@given(st.text("ab1_*`[]()<>!|&;#~\\:/.- ", min_size=1).map(str.strip))
def test_escape_markdown_round_trips_in_table_cell(text):
    rendered = MARKDOWN.render(f"| a | b |\n|---|---|\n| {escape_markdown(text)} | x |")
    cell, _ = re.findall(r"<td>(.*)</td>", rendered)
    assert "<" not in cell and html.unescape(cell) == text


def test_csv_has_full_precision_and_escapes_formulas(named_runs, run_report, tmp_path):
    run_report("-o", "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["config.entities.vectors"] for row in rows] == [f"'{NAMES[0]}", *NAMES[1:]]
    assert [row["rank"] for row in rows] == ["1", "2", "3", "4"]
    assert {float(row["test/mrr"]) for row in rows} == {1 / 3}


def test_latex_escapes_commands_and_cell_separators(named_runs, run_report):
    assert escape_latex(NAMES[2]) == (
        r"50\% \textbackslash{}input\{x\} \$y\$ \#1 a\&b \textasciicircum{}\_\textasciicircum{}"
    )
    rows = [line for line in run_report("--format", "latex").splitlines() if line.endswith(r"\\")]
    separator_counts = {len(re.findall(r"(?<!\\)&", row)) for row in rows}
    assert len(rows) == 5 and len(separator_counts) == 1


def test_text_escapes_control_characters(make_run, run_report):
    for name in ("a\x1b[2Jb\nc", "d"):
        make_run({"entities.vectors": name})
    assert r"a\x1b[2Jb\nc" in run_report()


def test_default_output_overwrites_only_a_tercet_report(make_run, run_report, tmp_path):
    make_run()
    assert run_report() == run_report()
    (tmp_path / "report.html").write_text("unrelated")
    with pytest.raises(SystemExit, match="not a Tercet report"):
        run_report()
    assert (tmp_path / "report.html").read_text() == "unrelated"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "runs/0/results.json"], "use .html, .md, .csv or .tex"),
        (["--metric", "mmr"], "Did you mean 'mr'"),
        (["--against", "."], "not the directory of a run"),
        (["missing"], "Directory missing does not exist"),
    ],
)
def test_invalid_argument_is_rejected(make_run, run_report, arguments, message):
    make_run()
    with pytest.raises(SystemExit, match=message):
        run_report(*arguments)


def test_directory_without_runs_is_rejected(run_report, tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(SystemExit, match="No finished run"):
        run_report()
