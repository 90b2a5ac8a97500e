"""Converts the content of a checkpoint from an earlier format to the current one."""

import json
import re
from typing import Any

import torch
from torch import Tensor

from tercet.training.history import HISTORY_KEY, History, build_fit_loop_state

# Each entry is a pattern for a `state_dict` key of formats 1 and 2, and its replacement. The names
# that a user's model declares are under `per_relation` and `shared`, which no pattern matches.
_RERANKER = r"^(members\.\d+|inductive_reranker)\."
_RENAMED_KEYS = [
    (r"^(embedding\.)?slope$", r"\1calibration_slope"),
    (r"^(embedding\.)?informed$", r"\1known_relation_mask"),
    (r"^(embedding\.)?entities\.own\.", r"\1entities.table."),
    (r"^injection\.mix$", "injection.fusion_parameters"),
    (r"^injection\.levels$", "injection.premise_thresholds"),
]
_PATH_MODEL_KEYS = [(r"^asked\b", "query_embeddings"), (r"^choose\b", "attention_projection")]
_RENAMED_KEYS_BY_MODEL = {
    "rule_only": [(r"^forms$", "aggregator_indices")],
    "drum": _PATH_MODEL_KEYS,
    "neural_lp": _PATH_MODEL_KEYS,
    "hybrid": [
        (r"^alone\.", "inductive_reranker."),
        (r"^combined$", "has_trained_rerankers"),
        (r"^new_graph_calibration$", "inductive_calibration"),
        (_RERANKER + "centre$", r"\1.feature_mean"),
        (_RERANKER + "scale$", r"\1.feature_scale"),
        (_RERANKER + "heeded$", r"\1.feature_mask"),
        (_RERANKER + "linear_by_step$", r"\1.relation_linear"),
        (_RERANKER + "first_by_step$", r"\1.relation_input_bias"),
        (_RERANKER + r"first\.", r"\1.input_layer."),
        (_RERANKER + r"rivals\.", r"\1.context_projection."),
        (_RERANKER + r"second\.", r"\1.hidden_layer."),
        (_RERANKER + r"last\.", r"\1.output_layer."),
    ],
}


def migrate_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` in the current format. The argument may be modified."""
    if content["format"] == 1:
        content = _migrate_format_1(content)
    if content["format"] == 2:
        content = _migrate_format_2(content)
    return content


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 stores the per-entity strings as JSON, which loads faster than a pickled list."""
    texts = {key: json.dumps(content[key]) for key in ("entities", "descriptions")}
    return content | texts | {"format": 2}


def _migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 3 is a Lightning checkpoint, with the click-log state and word ids in `extras`."""
    model_name, training = content["model"]["name"], content.pop("training")
    extras: dict[str, Any] = {"pretrained_word_ids": content.pop("pretrained_word_ids", None)}
    if search_state := content.pop("search"):
        extras["search"] = search_state | {"blend": content["state_dict"]["blend"]}
    defaults: dict[str, Any] = {
        "false_triples": torch.empty(0, 3, dtype=torch.int32),
        "split_policy": {"method": "permutation"},
        "rules": None,
        "injection": None,
    }
    content = defaults | content
    content |= {
        "format": 3,
        "pytorch-lightning_version": "2.6.0",
        "state_dict": _rename_keys(content["state_dict"], model_name),
        "extras": extras,
        "budget_cuts": training["record"].get("budget_cuts", {}) if training else {},
    }
    return content | _convert_training_state(training, content) if training else content


def _convert_training_state(training: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
    """The entries from which Lightning resumes, for the `training` section of format 2."""
    record, config = training["record"], content["config"]
    epochs, best_epoch = record["history"], record["best_epoch"]
    history = History(
        epochs,
        best_epoch,
        best_weights=_rename_keys(record["best_weights"], content["model"]["name"]),
        initial_metrics=record.get("start", {}),
    )
    callbacks: dict[str, Any] = {HISTORY_KEY: vars(history)}
    if best_epoch:
        (metric,) = (name for name in epochs[0] if name.startswith("select/"))
        history.best_score = epochs[best_epoch - 1][metric]
        arguments = {"monitor": metric.replace("select/", "val/"), "mode": "max"}
        callbacks[f"EarlyStopping{arguments!r}"] = {
            "wait_count": len(epochs) - best_epoch,
            "stopped_epoch": 0,
            "best_score": torch.tensor(history.best_score),
            "patience": config["trainer"]["patience"],
        }
    if training["moments"] is None:  # the run was interrupted before training
        return {"callbacks": callbacks}
    lr = config["optimizer"]["lr"] * config["optimizer"].get("lr_decay", 1.0) ** len(epochs)
    state = {
        index: {"moments": entry["moments"], "update_counts": entry["visits"]}
        for index, entry in enumerate(training["moments"])
    }
    return {
        "callbacks": callbacks,
        "loops": {"fit_loop": build_fit_loop_state(len(epochs), step_count=0)},
        "optimizer_states": [{"state": state, "param_groups": [{"lr": lr}]}],
        "lr_schedulers": [],
    }


def _rename_keys(state_dict: dict[str, Tensor], model_name: str) -> dict[str, Tensor]:
    substitutions = _RENAMED_KEYS + _RENAMED_KEYS_BY_MODEL.get(model_name, [])
    renamed = {}
    for key, tensor in state_dict.items():
        if key in ("blend", "embedding.blend"):
            continue
        for pattern, replacement in substitutions:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed
