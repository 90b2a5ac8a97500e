"""results.json: its reader and writer, and the summary that ends a run."""

import json
import re
from pathlib import Path
from typing import Any

from tercet.common.files import write_atomically

RESULTS_FILE = "results.json"
RESULTS_FORMAT = 1
_SUMMARY_METRICS = (
    *("mrr", "mr", "hits@1", "hits@3", "hits@10", "tie_share", "accuracy", "f1", "auc"),
    *("map", "wmap", "model/map", "rule_precision"),
    *("relation/mrr", "relation/hits@1"),
)
_SUBSET_OR_COMPONENT_MRR = re.compile(r"test/((?:test-.*|model|engine|embedding|rules)/mrr)")


def write_results(run_directory: Path, sections: dict[str, Any]) -> None:
    """Write `sections`, which docs/runs.md describes, after the format's number."""
    text = json.dumps({"format": RESULTS_FORMAT, **sections}, indent=1, allow_nan=False)
    with write_atomically(run_directory / RESULTS_FILE) as stream:
        stream.write(text.encode())


def read_results(run_directory: Path) -> dict[str, Any]:
    results: dict[str, Any] = json.loads((run_directory / RESULTS_FILE).read_bytes())
    return results


def format_summary(results: dict[str, Any]) -> str:
    config, protocol = results["config"], results["protocol"]
    title = f"{config['model']['name']} on {config['data']['name']}"
    if best_epoch := protocol["best_epoch"]:
        title += f", epoch {best_epoch} of {len(results['history'])}"
    lines = [title, *_format_metric_table(results["metrics"]), _format_cost(results["cost"])]
    if cuts := protocol.get("budget_cuts"):
        lines.append(f"model.minutes={config['model']['minutes']:g} cut these stages short:")
        lines += [f"  {stage.replace('_', ' ')}: {cut}" for stage, cut in cuts.items()]
    component = protocol.get("combiner", {}).get("answers_from")
    if component in ("embedding", "rules"):
        lines.append(f"It answers from its {component} alone, which scored highest on validation.")
    return "\n".join(lines)


def _format_metric_table(metrics: dict[str, float]) -> list[str]:
    splits = [s for s in ("val", "test") if any(name.startswith(f"{s}/") for name in metrics)]
    matches = filter(None, map(_SUBSET_OR_COMPONENT_MRR.fullmatch, metrics))
    rows = [("", name) for name in (*_SUMMARY_METRICS, *(match[1] for match in matches))]
    if not splits:
        return []
    lines = [f"{'':16}" + "".join(f"{split:>10}" for split in splits)]
    for prefix, name in [*rows, ("start/", "mrr"), ("start/", "accuracy")]:
        values = [metrics.get(f"{prefix}{split}/{name}") for split in splits]
        if any(values):
            digits = 1 if name == "mr" else 4
            cells = ("" if value is None else f"{value:.{digits}f}" for value in values)
            lines.append(f"{prefix + name:16}" + "".join(f"{cell:>10}" for cell in cells))
    return lines


def _format_cost(cost: dict[str, Any]) -> str:
    units = {"train_triples_per_s": "triples/s trained", "rank_queries_per_s": "queries/s ranked"}
    rates = [f"{cost[key]:,.0f} {unit}" for key, unit in units.items() if cost[key]]
    return ", ".join([*rates, f"{cost['wall_s']:.0f} s", f"{cost['peak_rss_mb']:,.0f} MB"])
