"""Options are the config values that can affect metrics. A setting is one set of option values."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tercet.config.canonical import TARGET_KEY
from tercet.reports.text import escape_unprintable

OptionValue = int | float | str | None  # None: the run does not have the option
Options = Mapping[str, OptionValue]

MODEL_KEY, CHECKPOINT_KEY = "model.name", "checkpoint"
# Keys that do not define a setting, with everything nested under them.
_IGNORED_KEYS = {
    *("seed", "resume", "imports", "logger", "callbacks", "hydra", "sweep", "about"),
    *("evaluation.memory_mb", "trainer.memory_mb", "trainer.accelerator"),
    *("trainer.progress", "trainer.enable_progress_bar", "trainer.enable_model_summary"),
    *("trainer.log_every_n_steps", "trainer.profiler", "trainer.default_root_dir"),
    # The data hashes cover the effect of these.
    *("data.path", "data.inference_path", "data.files", "data.formats", "data.separator"),
    *("data.header", "data.columns", "data.skip_lines", "data.quotes", "data.trim"),
    "data.encoding",
}


def extract_options(flat_config: Mapping[str, Any]) -> dict[str, OptionValue]:
    """Return the options in a canonical config with dotted keys."""
    return {
        escape_unprintable(key): _to_option_value(value)
        for key, value in flat_config.items()
        if not _is_ignored(key)
    }


def _is_ignored(key: str) -> bool:
    parts = key.split(".")
    return parts[0] in _IGNORED_KEYS or ".".join(parts[:2]) in _IGNORED_KEYS


def _to_option_value(value: Any) -> OptionValue:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value if abs(value) < 2**63 else str(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return escape_unprintable(text)


def format_value(value: OptionValue) -> str:
    if isinstance(value, float):
        rounded = f"{value:.4g}"
        return rounded if float(rounded) == value else repr(value)
    return "" if value is None else str(value)


def get_sort_key(value: OptionValue) -> tuple[int, Any]:
    """Sort missing values first, then numbers, then strings."""
    if isinstance(value, int | float):
        return 1, value
    return (2, value) if value else (0, 0)


def list_distinct_values(settings: Iterable[Options], key: str) -> list[OptionValue]:
    return sorted({options.get(key) for options in settings}, key=get_sort_key)


def find_varying_keys(settings: Sequence[Options]) -> list[str]:
    keys = dict.fromkeys(key for options in settings for key in options)
    return [key for key in keys if len({options.get(key) for options in settings}) > 1]


def find_swept_keys(settings: Sequence[Options]) -> list[str]:
    """Return the varying keys, except those determined by the choice of a model or config group.

    The presets of two models differ in a dozen values, but `model.name` identifies the setting.
    """
    varying_keys = find_varying_keys(settings)
    choice_keys = _drop_redundant_choices(settings, list(filter(_is_choice_key, varying_keys)))
    independent_keys = {
        key for group in _group_settings(settings, choice_keys) for key in find_varying_keys(group)
    }
    return [
        *sorted(choice_keys, key=lambda key: key != MODEL_KEY),
        *(key for key in varying_keys if key in independent_keys),
    ]


def _is_choice_key(key: str) -> bool:
    return key.endswith((".name", f".{TARGET_KEY}")) or key == CHECKPOINT_KEY


def _drop_redundant_choices(settings: Sequence[Options], choice_keys: list[str]) -> list[str]:
    """Drop each key without which the other `choice_keys` separate `settings` equally well."""
    group_count = len(_group_settings(settings, choice_keys))
    candidates = sorted(
        (key for key in choice_keys if key not in (MODEL_KEY, CHECKPOINT_KEY)),
        # A group's `name` is preferred to its `_target_`.
        key=lambda key: (len(list_distinct_values(settings, key)), key.endswith(".name")),
    )
    for candidate in candidates:
        remaining_keys = [key for key in choice_keys if key != candidate]
        if len(_group_settings(settings, remaining_keys)) == group_count:
            choice_keys = remaining_keys
    return choice_keys


def _group_settings(settings: Iterable[Options], keys: Sequence[str]) -> list[list[Options]]:
    groups = defaultdict(list)
    for options in settings:
        groups[tuple(map(options.get, keys))].append(options)
    return list(groups.values())


def abbreviate_keys(keys: Sequence[str]) -> dict[str, str]:
    """Map `loss.name` to `loss` and `model.dim` to `dim`, unless two abbreviations collide."""
    titles = {key: key.removesuffix(".name").removeprefix("model.") for key in keys}
    return titles if len(set(titles.values())) == len(keys) else {key: key for key in keys}


def format_label(options: Options, keys: Sequence[str]) -> str:
    """Return a label such as `complex dim=16` from the values of `keys`."""
    parts = (
        ("" if key == MODEL_KEY else f"{title}=") + format_value(options[key])
        for key, title in abbreviate_keys(keys).items()
        if key in options
    )
    return " ".join(parts) or format_value(options.get(MODEL_KEY))
