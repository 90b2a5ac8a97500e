"""Looks up published metric values in published.toml."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tercet.common.errors import build_unknown_name_error
from tercet.config.canonical import TARGET_KEY
from tercet.reports.comparison import Comparison, Row
from tercet.reports.options import MODEL_KEY


class PublishedResult(NamedTuple):
    system: str
    source: str
    metrics: dict[str, float]  # keyed by the name of the equivalent Tercet metric

    @property
    def citation(self) -> str:
        return f"{self.system}: {self.source}"


@cache
def load_catalog() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))


def format_fingerprint(data_hashes: dict[str, str]) -> str:
    """Join the split hashes into the form that the `hashes` of the catalog have."""
    return "-".join(data_hashes[split][:12] for split in sorted(data_hashes))


def find_published_results(comparison: Comparison) -> dict[Row, PublishedResult]:
    """Match rows to published results with the same data, protocol and model."""
    # The data hashes already identify the negatives.
    protocol = {
        key: value for key, value in comparison.protocol.items() if not key.startswith("negatives.")
    }
    catalog, fingerprint = load_catalog(), format_fingerprint(comparison.data_hashes)
    results = {}
    for dataset in catalog["data"].values():
        published_protocol = catalog["protocols"][dataset.get("protocol", "standard")]
        if fingerprint not in dataset.get("hashes", ()) or protocol != published_protocol:
            continue
        for row in comparison.rows:
            if entries := [entry for entry in dataset["results"] if _match_entry(entry, row)]:
                results[row] = _parse_entry(entries[0], dataset)
    return results


def get_published_result(dataset_name: str, system: str) -> PublishedResult:
    dataset = load_catalog()["data"].get(dataset_name, {})
    entries = {entry["system"]: entry for entry in dataset.get("results", ())}
    if system not in entries:
        raise build_unknown_name_error(f"published system on {dataset_name}", system, entries)
    return _parse_entry(entries[system], dataset)


def _parse_entry(entry: dict[str, Any], dataset: dict[str, Any]) -> PublishedResult:
    metrics = {
        f"{split}/{name}": value
        for split in ("test", "val", "start/test")
        for name, value in entry.get(split, {}).items()
    }
    source = load_catalog()["sources"][entry["source"]]
    if "note" in dataset:
        source += f"; {dataset['note']}"
    return PublishedResult(entry["system"], source, metrics)


def _match_entry(entry: dict[str, Any], row: Row) -> bool:
    # A user's class is not the published model, even if it inherits that model's `name`.
    if f"model.{TARGET_KEY}" in row.options:
        return False
    conditions = entry.get("when", {}) | {MODEL_KEY: entry.get("models", ())}
    return all(row.options.get(key) in values for key, values in conditions.items())
