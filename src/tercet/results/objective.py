"""The validation metrics by which a search compares runs. None depends on the test split."""

from collections.abc import Iterable, Mapping
from typing import Any


def is_validation_filtered_by_test(protocol: Mapping[str, Any]) -> bool:
    """Whether an earlier release wrote `protocol`, and filtered `val/…` ranks with test facts."""
    return "filter" in protocol and "validation_filter" not in protocol


def recover_validation_mrr(
    protocol: Mapping[str, Any], history: Iterable[Mapping[str, Any]]
) -> dict[str, float]:
    """A `val/mrr` that is independent of the test split, for a run of an earlier release.

    It is the best `select/mrr`. The result is empty if the run has none, or if a stage after
    training changed its scores.
    """
    scores = [epoch["select/mrr"] for epoch in history if epoch.get("select/mrr") is not None]
    has_later_stage = "combiner" in protocol or "injection" in protocol
    return {"val/mrr": max(scores)} if scores and not has_later_stage else {}


def get_validation_metrics(results: dict[str, Any]) -> dict[str, float]:
    """Return the validation MRR and accuracy in `results`, with the selection metric first."""
    metrics, protocol, history = results["metrics"], results["protocol"], results["history"]
    scores = {name: metrics[name] for name in ("val/mrr", "val/accuracy") if name in metrics}
    if "val/mrr" in scores and is_validation_filtered_by_test(protocol):
        scores |= recover_validation_mrr(protocol, history)
    objective = f"val/{_get_selection_metric(results)}"
    if objective in scores:
        return {objective: scores[objective]} | scores
    if history_key := protocol["selected_by"]:  # `tasks` excluded it from the final metrics
        return {history_key: max(epoch[history_key] for epoch in history)} | scores
    return scores


def _get_selection_metric(results: dict[str, Any]) -> str:
    """The metric that selected the best epoch, or would have if the model were trainable."""
    protocol = results["protocol"]
    if protocol["selected_by"]:
        return protocol["selected_by"].removeprefix("select/")
    if (metric := results["config"]["evaluation"]["select"]) != "auto":
        return metric
    has_labelled_negatives = protocol["negatives"]["valid"] == "labelled"
    return "accuracy" if has_labelled_negatives and "rerank" not in protocol["tasks"] else "mrr"
