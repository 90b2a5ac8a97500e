"""The memory that Linux control groups, v1 or v2, leave to this process."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def get_available_bytes(proc_directory: Path = Path("/proc/self")) -> int | None:
    """The least unused memory of this process's cgroup and its ancestors; None without a limit."""
    available = []
    for filesystem, directory in _find_cgroup_directories(proc_directory):
        with suppress(OSError, ValueError):  # no memory controller, or the v2 limit is "max"
            available.append(_read_available_bytes(filesystem, directory))
    return min(available, default=None)


def _find_cgroup_directories(proc_directory: Path) -> Iterator[tuple[str, Path]]:
    """The filesystem type and directory of each visible cgroup that contains the process."""
    try:
        memberships = (proc_directory / "cgroup").read_text("utf-8", "surrogateescape")
        mounts = (proc_directory / "mountinfo").read_text("utf-8", "surrogateescape")
    except OSError:
        return
    cgroup_paths = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)
    for line in mounts.splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem = filesystem_fields.partition(" ")[0]
        if filesystem not in cgroup_paths:
            continue
        if filesystem == "cgroup" and "memory" not in filesystem_fields.split()[-1].split(","):
            continue
        # A container mounts only the subtree below `mount_root`.
        mount_root, mount_point = map(_unescape_path, mount_fields.split()[3:5])
        if cgroup_paths[filesystem].is_relative_to(mount_root):
            relative_path = cgroup_paths[filesystem].relative_to(mount_root)
            for ancestor in (relative_path, *relative_path.parents):
                yield filesystem, Path(mount_point, ancestor)


def _unescape_path(field: str) -> str:
    """mountinfo writes whitespace and backslashes as octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read_available_bytes(filesystem: str, directory: Path) -> int:
    """The cgroup's limit minus its usage. The page cache is reclaimable, so it is not usage."""
    stat_lines = (directory / "memory.stat").read_text().splitlines()
    stats = {name: int(value) for name, value in map(str.split, stat_lines)}
    if filesystem == "cgroup2":
        limit = int((directory / "memory.max").read_text())
        usage = int((directory / "memory.current").read_text())
        page_cache = stats.get("active_file", 0) + stats.get("inactive_file", 0)
    else:
        limit = int((directory / "memory.limit_in_bytes").read_text())
        limit = min(limit, stats.get("hierarchical_memory_limit", limit))
        usage = int((directory / "memory.usage_in_bytes").read_text())
        page_cache = stats.get("total_active_file", 0) + stats.get("total_inactive_file", 0)
    return max(0, limit - usage + page_cache)
