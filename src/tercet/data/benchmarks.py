"""Reads a benchmark's declaration in conf/data without composing a Hydra config."""

from typing import Any

import yaml

from tercet.common.paths import CONFIG_DIRECTORY


def read_benchmark_config(name: str) -> dict[str, Any]:
    """The values of conf/data/`name`.yaml, over those of the files in its `defaults` list."""
    values = yaml.safe_load((CONFIG_DIRECTORY / "data" / f"{name}.yaml").read_text("utf-8"))
    config: dict[str, Any] = {}
    for entry in values.pop("defaults", ["_self_"]):
        for key, value in (values if entry == "_self_" else read_benchmark_config(entry)).items():
            config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    config.pop("_target_", None)
    return config
