"""Write one small run of each model and each `inject` method with the installed Tercet.

    python tests/stored/write_runs.py tests/stored/runs-COMMIT [NAME...]

Run it on a release that introduces a stored format. Each archive holds a run's files, its rule
file if the model has rules, and `outputs.json`: the values that later releases must reproduce.
"""

import csv
import json
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import tercet
from tercet.models import MODELS

STORED_DIRECTORY = Path(__file__).resolve().parent
GRAPH_FILE, CLICK_FILE = "family.tsv", "clicks.csv"
SMALL_MINING = {"rules.effort": 0.01}
MODEL_OPTIONS = {
    "frequency": {},
    "rule_only": SMALL_MINING,
    "hybrid": SMALL_MINING | {"model.dim": 4, "model.hidden": 4, "model.shortlist": 8},
    "rmen": {"model.dim": 4, "model.head_size": 2, "model.filters": 2},
}


def list_runs():
    """Return the arguments for `tercet.train` by run name."""
    runs = {
        name: {"model": name, "options": MODEL_OPTIONS.get(name, {"model.dim": 4})}
        for name in MODELS
    }
    for method in ("pre", "post", "joint", "algebraic", "iterative"):
        runs[f"inject-{method}"] = {
            "model": "transe" if method == "algebraic" else "distmult",
            "inject": method,
            "options": {"model.dim": 4}
            | (SMALL_MINING if method in ("pre", "post", "joint") else {})
            | ({"inject.start_epoch": 1} if method == "iterative" else {}),
        }
    runs["hybrid-words"] = runs["hybrid"] | {"entities": "words"}
    runs["hybrid-labels"] = runs["hybrid"] | {"labels": True}
    runs["clicks"] = {"model": "distmult", "clicks": True, "options": {"model.dim": 4}}
    return runs


def compute_outputs(predictor):
    """Return the JSON-serializable results of the `Predictor` methods that `predictor` supports."""
    if predictor.config["data"]["name"] == "clicks":
        texts = ["a red fox", "a fast car", "green tea"]
        return {"rerank": predictor.rerank("fox", "user1", ["n1", "n2", "n3"], texts=texts)}
    with (STORED_DIRECTORY / GRAPH_FILE).open() as stream:
        facts = [tuple(row) for row in csv.reader(stream, delimiter="\t")][::23]
    corrupted = [(h, r, other[0]) for (h, r, _), other in zip(facts, reversed(facts), strict=True)]
    predict_options = {"top": len(predictor.entities), "include_known": True, "reasons": 1}
    head, relation, tail = facts[1]
    return {
        "judge": predictor.judge(facts + corrupted).to_dicts(),
        "predict_tail": predictor.predict(head=head, relation=relation, **predict_options),
        "predict_head": predictor.predict(relation=relation, tail=tail, **predict_options),
    }


def write_node_table(graph_path):
    """Write nodes.tsv, with a label for each entity and a type for those that occur as a head."""
    facts = [line.split("\t") for line in graph_path.read_text().splitlines()]
    types = {fact[2]: "" for fact in facts} | {fact[0]: "Person" for fact in facts}
    rows = [f"{name}\t{name.upper()}\t{types[name]}\n" for name in sorted(types)]
    Path("nodes.tsv").write_text("id\tname\ttype\n" + "".join(rows))


def write_run(arguments, archive_path):
    data_file = CLICK_FILE if arguments.get("clicks") else GRAPH_FILE
    trainer = {"max_epochs": 2, "progress": False}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path(data_file).write_bytes((STORED_DIRECTORY / data_file).read_bytes())
        if arguments.pop("labels", False):
            write_node_table(Path(data_file))
        run = tercet.train(data_file, output="run", trainer=trainer, **arguments)
        Path("run/outputs.json").write_text(json.dumps(compute_outputs(run.model)))
        if "rules" in run.results:
            run.model.rules().save(Path("run/rules.txt"))
        with tarfile.open(archive_path, "w:xz") as archive:
            for path in sorted(Path("run").glob("[!.]*")):
                if path.suffix == ".log":
                    continue
                archive.add(path, path.name)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).resolve()
    for run_name, run_arguments in list_runs().items():
        if run_name in sys.argv[2:] or not sys.argv[2:]:
            write_run(run_arguments, output_directory / f"{run_name}.tar.xz")
