"""conf/preset/MODEL.yaml: tuned group choices and values, which the command line overrides.

Presets reach Hydra through a custom config source. An ordinary optional config cannot select
groups, and its learning rate tuned for Adam would still apply under `optimizer=sgd`.
"""

from functools import cache
from typing import Any, cast

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from tercet.common.paths import CONFIG_DIRECTORY

# The groups that a preset may select, with their choices when none does.
DEFAULT_CHOICES = {
    "entities": "free",
    "loss": "softmax",
    "negatives": "uniform",
    "optimizer": "adagrad",
    "rules": "none",
    "inject": "none",
}
# The `rules` choice per injection method, if neither the user nor a preset selects one.
_RULE_SOURCES_BY_METHOD = {"algebraic": "typed", "iterative": "axioms"}
_UNSET = "unset"  # what conf/train.yaml passes for a group that the user has not selected


@cache
def _load_presets(model: str, data: str) -> list[dict[str, Any]]:
    """Return the applicable preset sections, in ascending precedence.

    They are the model's `general` section, the section for `data` in _any.yaml, and the model's
    section for `data`. The file that `like` names precedes the model's file.
    """
    files = [read_config_file("preset", model)]
    if "like" in files[0]:
        files.insert(0, read_config_file("preset", files[0]["like"]))
    sections = [(file, "general") for file in files]
    sections.append((read_config_file("preset", "_any"), data))
    sections += [(file, data) for file in files]
    return [file[name] for file, name in sections if name in file]


def read_config_file(group: str, name: str) -> dict[str, Any]:
    """Read conf/GROUP/NAME.yaml without composing it. A missing file gives an empty dict."""
    path = CONFIG_DIRECTORY / group / f"{name}.yaml"
    return cast(Any, OmegaConf.to_container(OmegaConf.load(path))) if path.is_file() else {}


def _find_preset_choice(group: str, model: str, data: str) -> str | None:
    choices = [preset[group]["name"] for preset in _load_presets(model, data) if group in preset]
    return choices[-1] if choices else None


def _resolve_choice(group: str, model: str, data: str, coupled_choice: str = _UNSET) -> str:
    """Return the choice for a group that the user has not selected.

    `coupled_choice` is the user's `inject` if `group` is `rules`, and vice versa.
    """
    preset_choice = _find_preset_choice(group, model, data)
    if group == "inject" and coupled_choice == "none":
        return "none"
    if group == "rules":
        preset_method = _find_preset_choice("inject", model, data)
        method = preset_method if coupled_choice == _UNSET else coupled_choice
        if method == "none" and preset_method:
            return "none"
        if method not in (None, "none") and not preset_choice:
            default_source = "dataset" if _has_rule_files(data) else "mined"
            return _RULE_SOURCES_BY_METHOD.get(method, default_source)
    return preset_choice or DEFAULT_CHOICES[group]


def _has_rule_files(data: str) -> bool:
    """Return whether the dataset's config, or one in its defaults list, has the role `rules`."""
    config = read_config_file("data", data)
    base_names = [entry for entry in config.get("defaults", ()) if isinstance(entry, str)]
    return "rules" in config.get("files", ()) or any(map(_has_rule_files, base_names))


class _PresetSource(ConfigSource):
    """Serves `tuned/MODEL+DATA+…`, with the user's choice or `unset` for each preset group."""

    @staticmethod
    def scheme() -> str:
        return "preset"

    def load_config(self, config_path: str) -> ConfigResult:
        model, data, *path_choices = config_path.removeprefix("tuned/").split("+")
        user_choices = dict(zip(DEFAULT_CHOICES, path_choices, strict=True))
        coupled_choices = {"rules": user_choices["inject"], "inject": user_choices["rules"]}
        choices = {
            group: _resolve_choice(group, model, data, coupled_choices.get(group, _UNSET))
            if choice == _UNSET
            else choice
            for group, choice in user_choices.items()
        }
        # A group's tuned values apply only to the choice that they were tuned for.
        layers = [
            {
                key: value
                for key, value in preset.items()
                if key not in choices or value["name"] == choices[key]
            }
            for preset in _load_presets(model, data)
        ]
        config = OmegaConf.merge({}, *layers)
        return ConfigResult(self.provider, self.full_path(), config, {"package": "_global_"})

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("tuned/")

    def list(self, config_path: str, results_filter: Any) -> Any:
        return []


class _PresetSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("tercet", "preset://")


def register_presets() -> None:
    OmegaConf.register_new_resolver("preset_choice", _resolve_choice, replace=True)
    Plugins.instance().register(_PresetSource)
    Plugins.instance().register(_PresetSearchPath)
