"""The `_target_` entries that conf/ provides, read without importing any of them."""

from tercet.common.paths import list_choices
from tercet.config.canonical import TARGET_KEY
from tercet.config.presets import read_config_file


def get_builtin_target(group: str, name: object) -> str | None:
    """The `_target_` of conf/`group`/`name`.yaml, if there is such a file."""
    if name not in list_choices(group):
        return None
    return read_config_file(group, str(name)).get(TARGET_KEY)
