"""Configs that come from checkpoints: resuming with the same data and settings, and safely."""

from typing import Any

from tercet.common.errors import TercetError
from tercet.config.canonical import TARGET_KEY, canonicalize_config
from tercet.config.composition import apply_values, flatten_config, import_modules
from tercet.config.settings import COMPONENT_SETTINGS, RunSettings
from tercet.config.targets import get_builtin_target
from tercet.graph.graph import Graph
from tercet.readers import Format
from tercet.serving.checkpoint import Checkpoint, load_checkpoint

# Options that may differ on resuming. The data's hashes verify how its files are read.
_CHANGEABLE_OPTIONS = (
    *("resume", "init", "pretrain", "imports", "tasks", "logger", "callbacks"),
    *("entities.vectors", f"model.{TARGET_KEY}"),
    *("trainer.max_epochs", "trainer.max_steps", "trainer.max_time", "trainer.progress"),
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.profiler"),
    *("data.path", "data.nodes", "data.inference_path", "data.files", "data.formats"),
    *(f"data.{option}" for option in Format.model_fields),
)
# What to import, run and log to is never taken from a file.
_COMMAND_LINE_ONLY = ("resume", "imports", "logger", "callbacks")


def may_change(option: str) -> bool:
    return any(option == key or option.startswith(f"{key}.") for key in _CHANGEABLE_OPTIONS)


def check_resumable(checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    path = config["resume"]
    if checkpoint.history is None:
        raise TercetError(f"{path} holds no optimizer state of a run. Resume from last.ckpt.")
    stored, current = (
        flatten_config(canonicalize_config(values))
        for values in (_add_missing_options(checkpoint.config, config), config)
    )
    changes = [
        f"\n  {key}: was {stored.get(key)!r}, now {current.get(key)!r}"
        for key in sorted(stored.keys() | current.keys())
        if stored.get(key) != current.get(key) and not may_change(key)
    ]
    if (epoch_count := len(checkpoint.history.epochs)) > current["trainer.max_epochs"]:
        changes.append(f"\n  trainer.max_epochs: {epoch_count} epochs are already done")
    if changes:
        raise TercetError(f"Cannot resume {path}: the config differs.{''.join(changes)}")


def _add_missing_options(stored: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """`stored`, with the options that `config` has gained since, at the code's defaults.

    The stored run used those defaults, whatever a preset has chosen since.
    """
    settings = RunSettings.parse(stored)
    model_options = settings.model_class.Options.parse(settings.model_options, "model.")
    defaults = flatten_config(
        settings.model_dump(mode="json") | {"model": model_options.model_dump(mode="json")}
    )
    missing_keys = flatten_config(config).keys() - flatten_config(stored).keys()
    return apply_values(
        stored, {key: defaults[key] for key in sorted(missing_keys & defaults.keys())}
    )


def check_same_data(checkpoint: Checkpoint, graph: Graph) -> None:
    stored, current = checkpoint.hashes, graph.hashes
    if changed := [part for part in stored | current if stored.get(part) != current.get(part)]:
        raise TercetError(
            f"The data is not what the checkpoint was trained with: the hashes of "
            f"{', '.join(changed)} differ."
        )


def get_run_config(checkpoint: Checkpoint, path: object) -> dict[str, Any]:
    if not checkpoint.config:
        raise TercetError(
            f"{path} was written by a plain Lightning Trainer, so it names no data. "
            "Use it with a Trainer, or with `tercet predict` and `tercet score`."
        )
    return checkpoint.config


def build_resume_config(config: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """The stored config, if `overrides` has only `resume` and options that may change."""
    options = [override.partition("=")[0].lstrip("+~") for override in overrides]
    options = ["trainer.devices" if option == "trainer" else option for option in options]
    if not config["resume"] or not all(map(may_change, options)):
        return config
    import_modules(config["imports"])
    path = config["resume"]
    stored = _add_missing_options(get_run_config(load_checkpoint(path), path), config)
    if stored.get("callbacks") and not any(option.startswith("callbacks") for option in options):
        raise TercetError(
            f"{path} was trained with callbacks, and a checkpoint's {TARGET_KEY} is never "
            "imported. Repeat them beside resume=, or set callbacks=none."
        )
    stored |= {key: config[key] for key in _COMMAND_LINE_ONLY}
    stored["model"].pop(TARGET_KEY, None)  # the class is looked up by its name
    _require_builtin_components(stored, path)
    overridden = {
        key: value
        for key, value in flatten_config(config).items()
        if any(key == option or key.startswith(f"{option}.") for option in options)
    }
    return apply_values(stored, overridden)


def _require_builtin_components(stored: dict[str, Any], path: str) -> None:
    """Refuse a `stored` config that would import anything other than a class named in conf/."""
    for group in (*COMPONENT_SETTINGS, "trainer"):
        values = dict(stored.get(group, {}))
        if values.get(TARGET_KEY) == get_builtin_target(group, values.get("name")):
            values.pop(TARGET_KEY, None)
        if _contains_target(values):
            raise TercetError(
                f"{path} was trained with a {TARGET_KEY} in `{group}`, and a checkpoint's "
                f"{TARGET_KEY} is never imported. Repeat the run's overrides beside resume=."
            )


def _contains_target(value: Any) -> bool:
    if isinstance(value, dict):
        return TARGET_KEY in value or any(map(_contains_target, value.values()))
    return isinstance(value, list | tuple) and any(map(_contains_target, value))
