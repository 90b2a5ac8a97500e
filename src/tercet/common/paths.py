"""The location of the config files that ship with Tercet."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has conf/ inside the package; a checkout has it beside src/.
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "conf"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parents[1] / "conf"


def list_choices(group: str) -> list[str]:
    """The options of a config group, such as the benchmarks of `data`."""
    paths = (CONFIG_DIRECTORY / group).glob("*.yaml")
    return sorted(path.stem for path in paths if not path.stem.startswith("_"))
