"""Runs the commands and code in the documentation on small graphs, and checks its references."""

import re
import shlex
import shutil
import sys

import polars as pl
import pytest

import tercet
from tercet.cli.main import main
from tercet.config.composition import compose_config
from tercet.config.settings import RunSettings
from tercet.config.validation import validate_settings
from tests.support import (
    ROOT,
    get_demo_facts,
    load_results,
    make_frame,
    make_random_splits,
    run_script,
    write_splits,
)

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXTENDING_PAGE = "docs/extending.md"
FILE_BLOCK_PATTERN = re.compile(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", re.S)
DOCUMENT_TEXTS = {"d0": "big cat", "d1": "fast car", "d2": "wild cat", "d3": "big car"}
EXAMPLE_NAMES = {"Ada_Cherry": "Ada Lovelace", "sister_of": "works_with", "lives_in": "born_in"}
EXAMPLE_FACTS = make_frame(
    [EXAMPLE_NAMES.get(name, name.replace("Oldport", "London")) for name in fact]
    for fact in get_demo_facts()
    if fact[1] in ("sister_of", "brother_of", "lives_in") and re.search("Cherry|Cedar|Elm", fact[0])
)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["tercet"])


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S)


def find_commands(page, prefix):
    """The arguments after `prefix`, for each shell command on `page` that starts with it."""
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    return [
        shlex.split(line.removeprefix(prefix), comments=True)
        for line in lines
        if line.startswith(prefix)
    ]


def merge_overrides(*overrides):
    """Keep the last override of each option."""
    return list({override.partition("=")[0]: override for override in overrides}.values())


def write_example_files(page, directory):
    """Write each code block whose first line is a comment with a file name."""
    for name, content in FILE_BLOCK_PATTERN.findall(PAGES[page]):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content, "utf-8")


def run_python_blocks(page, directory, replacements=(), assertions=""):
    """Run the Python blocks that are not files as one script, and then `assertions`.

    A separate process keeps the models that they define out of this one's registry.
    """
    blocks = find_code_blocks(page, "python")
    code = "\n".join(block for block in blocks if not re.match(r"# \S+\.py\n", block))
    for old, new in replacements:
        assert old in code
        code = code.replace(old, new)
    script = directory / "example.py"
    script.write_text(f"import sys\nsys.path.append('.')\n{code}\n{assertions}\n", "utf-8")
    return run_script(script).stdout


def run_tercet(arguments):
    return run_script("src/tercet/__main__.py", *arguments).stdout


def list_small_run_overrides(directory):
    """Write a small dataset under `directory`, and return overrides that train one epoch on it."""
    data_directory = write_splits(directory / "new/data/location", make_random_splits())
    (data_directory / "rules.txt").write_text("r0(X, Y) <= r1(X, Y)")
    return [
        *("data=folder", f"data.path={data_directory}", "pretrain=null"),
        *("trainer.max_epochs=1", "trainer.accelerator=cpu", "hydra.run.dir=RUN"),
    ]


def make_click_log(list_count):
    """Lists of four results, of which each user always clicks the same document."""
    rows = [
        (f"query {index}", f"user {index % 8}", f"d{document}", int(document == index % 4))
        for index in range(list_count)
        for document in range(4)
    ]
    log = pl.DataFrame(rows, ["query", "user", "document", "clicked"], orient="row")
    return log.with_columns(text=pl.col("document").replace_strict(DOCUMENT_TEXTS))


@pytest.mark.parametrize("page", [page for page in PAGES if "=facts.csv" in PAGES[page]])
def test_examples_run_on_user_csv(page, capfd):
    EXAMPLE_FACTS.write_csv("facts.csv")
    for arguments in find_commands(page, "tercet "):
        main(arguments)
        output = capfd.readouterr().out
        expected = {"train": "mrr", "predict": "Ada Lovelace"}.get(arguments[0], "\t")
        assert "-o" in arguments or expected in output
    for code in find_code_blocks(page, "python"):
        exec(code, {"frame": EXAMPLE_FACTS})


def test_example_rule_file_parses(tmp_path, capfd):
    (rule_text,) = find_code_blocks("docs/rules.md", "text")
    relations = "speaks born_in language_of married_to parent_of mother_of father_of"
    make_frame(("French", name, "Paris") for name in relations.split()).write_csv("train.csv")
    make_frame([("Paris", "speaks", "French")]).write_csv("valid.csv")
    (tmp_path / "rules.txt").write_text(rule_text, "utf-8")
    main(["mine", str(tmp_path), "rules=dataset"])
    assert capfd.readouterr().out.count(" <= ") == 6


SCRIPT_PAGES = [
    page for page in PAGES if page != EXTENDING_PAGE and find_commands(page, "python train.py ")
]


def test_single_run_examples_have_valid_configs():
    single_runs = [
        overrides
        for page in SCRIPT_PAGES
        for overrides in find_commands(page, "python train.py ")
        if not re.search(r"-m|sweep=|hydra/", " ".join(overrides))
    ]
    assert single_runs
    for overrides in single_runs:
        config = compose_config([*overrides, "trainer.accelerator=cpu"])
        validate_settings(RunSettings.parse(config))


@pytest.mark.parametrize("page", SCRIPT_PAGES)
def test_script_examples_run_on_small_graph(page, tmp_path):
    for overrides in find_commands(page, "python train.py "):
        small_run = list_small_run_overrides(tmp_path)
        if "sweep=optuna" in overrides:
            small_run.append("hydra.sweeper.n_trials=2")
        if "trainer=ddp" in overrides:
            small_run.append("trainer.devices=2")
        assert "Saved in" in run_script("train.py", *merge_overrides(*overrides, *small_run)).stdout
    for overrides in find_commands(page, "python evaluate.py "):
        assert "mrr" in run_script("evaluate.py", *overrides).stdout
    for arguments in find_commands(page, "tercet report "):
        main(["report", *arguments])
        assert "complex" in (tmp_path / arguments[-1]).read_text("utf-8")


def test_click_log_examples_run(capfd):
    click_log, new_lists = make_click_log(60), make_click_log(2).drop("clicked")
    click_log.write_csv("log.csv")
    new_lists.write_csv("new_lists.csv")
    for arguments in find_commands("docs/search.md", "tercet "):
        main(arguments)
    output = capfd.readouterr().out
    assert all(document in output for document in new_lists["document"])
    for code in find_code_blocks("docs/search.md", "python"):
        exec(code, {"tercet": tercet, "frame": click_log, "new_lists": new_lists})


# tests/test_installed.py runs the `tercet` commands of this page.
@pytest.mark.parametrize(
    "overrides", find_commands(EXTENDING_PAGE, "python train.py "), ids=lambda words: words[0]
)
def test_component_example_trains(overrides, tmp_path):
    write_example_files(EXTENDING_PAGE, tmp_path)
    output = run_script("train.py", *overrides, *list_small_run_overrides(tmp_path)).stdout
    results = load_results(tmp_path / "RUN")
    assert results["history"][0]["train/loss"] > 0
    for target in re.findall(r"_target_=(\S+)", " ".join(overrides)):
        assert target in str(results["config"])
    if "logger=csv" in overrides:
        assert "lr-AdamW" in (tmp_path / "RUN/csv/version_0/metrics.csv").read_text()
    if "EpochPrinter" in overrides[0]:
        assert "Epoch loss:" in output
        assert "test/mrr" in output.partition("Logged:")[2]


def test_lightning_examples_run(tmp_path):
    assertions = (
        "assert best_model.is_calibrated and model.is_calibrated\n"
        "assert scores.shape == (5,) and sum(map(len, score_batches)) == len(graph.test)\n"
        "assert checkpoint.best_model_score > 0.3\n"
    )
    replacements = [('"umls"', '"demo"'), ("max_epochs=20", "max_epochs=10")]
    output = run_python_blocks("docs/lightning.md", tmp_path, replacements, assertions)
    assert "test/mrr" in output
    assert "test/accuracy" in output


def test_model_tutorial_runs(tmp_path):
    page = "docs/tutorials/add-a-model.md"
    write_example_files(page, tmp_path)
    run_python_blocks(page, tmp_path)
    train, predict, sweep, report = find_commands(page, "tercet ")
    run_tercet(train)
    assert load_results(tmp_path / "run")["metrics"]["test/mrr"] > 0.3
    assert run_tercet(predict).count("Oldport") == 3
    run_tercet(merge_overrides(*sweep, *list_small_run_overrides(tmp_path)))
    assert len(list(tmp_path.glob("grid/*/results.json"))) == 12
    main(report)
    assert "scaled_distance" in (tmp_path / "report.html").read_text("utf-8")


def test_csv_tutorial_finds_missing_fact_and_wrong_fact(tmp_path, capfd):
    page = "docs/tutorials/complete-a-csv.md"
    shutil.copy(ROOT / "docs/tutorials/family.csv", tmp_path)
    for arguments in find_commands(page, "tercet "):
        main(arguments)
    output = capfd.readouterr().out
    assert "Bea_Poplar\tgrandmother_of\tAda_Cherry" in output
    suspects = pl.read_csv("audit.csv").head(20).select("head", "relation", "tail").rows()
    assert ("Ada_Cherry", "sister_of", "Hugo_Poplar") in suspects
    for code in find_code_blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve_in_repository(page):
    """`make docs` checks the same links on the site."""
    page_path = ROOT / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target_path = page_path.parent / target if target else page_path
        assert target_path.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, target


@pytest.mark.parametrize("page", PAGES)
def test_cited_source_paths_exist(page):
    paths = re.findall(r"`((?:src|tests|conf|benchmarks|docs)/[\w./-]*)`", PAGES[page])
    # An uppercase word, as in conf/preset/MODEL.yaml, is a placeholder.
    assert [path for path in paths if path.islower() and not (ROOT / path).exists()] == []
