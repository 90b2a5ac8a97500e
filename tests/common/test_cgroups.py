"""cgroup limits, read from mock versions of /proc and /sys/fs/cgroup."""

import pytest

from tercet.common import cgroups, memory
from tercet.common.errors import TercetError

V1_UNLIMITED = 2**63 - 4096


def write_files(directory, contents):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (directory / name).write_text(f"{content}\n")


def write_v1_cgroup(directory, limit, usage, stat="total_active_file 0"):
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}
    write_files(directory, files)


def write_v2_cgroup(directory, limit, usage, stat="active_file 0"):
    write_files(directory, {"memory.max": limit, "memory.current": usage, "memory.stat": stat})


def write_proc_files(directory, membership, mount_point, filesystem_fields, mount_root="/"):
    escaped_mount_point = str(mount_point).replace(" ", r"\040")
    mounts = [
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw",
        f"30 22 0:26 {mount_root} {escaped_mount_point} rw shared:4 - {filesystem_fields}",
    ]
    write_files(directory, {"cgroup": membership, "mountinfo": "\n".join(mounts)})


def test_v2_ancestor_limit_counts_sibling_usage_but_not_page_cache(tmp_path):
    mount_point = tmp_path / "cgroup fs"
    write_proc_files(tmp_path, "0::/job/step/task", mount_point, "cgroup2 cgroup2 rw")
    write_v2_cgroup(mount_point / "job", 1000, 900, "active_file 100\ninactive_file 150")
    write_v2_cgroup(mount_point / "job/step", 800, 100)
    write_v2_cgroup(mount_point / "job/step/task", "max", 100)
    assert cgroups.get_available_bytes(tmp_path) == 350


def test_v1_slurm_job_limit_applies_to_its_task(tmp_path):
    mount_point, membership = tmp_path / "memory", "5:cpu:/other\n4:memory:/job/task\n0::/"
    write_proc_files(tmp_path, membership, mount_point, "cgroup cgroup rw,memory")
    write_v1_cgroup(mount_point, V1_UNLIMITED, 5000)
    write_v1_cgroup(mount_point / "job", 1000, 700, "total_inactive_file 200")
    write_v1_cgroup(mount_point / "job/task", V1_UNLIMITED, 100)
    assert cgroups.get_available_bytes(tmp_path) == 500


def test_v1_container_inherits_limit_from_above_its_mount(tmp_path):
    mount_point = tmp_path / "memory"
    write_proc_files(tmp_path, "4:memory:/pod/a", mount_point, "cgroup cgroup rw,memory", "/pod/a")
    write_v1_cgroup(mount_point, V1_UNLIMITED, 100, "hierarchical_memory_limit 1000")
    assert cgroups.get_available_bytes(tmp_path) == 900


def test_get_available_bytes_returns_none_without_limit(tmp_path):
    assert cgroups.get_available_bytes(tmp_path) is None
    write_proc_files(tmp_path, "0::/", tmp_path / "unified", "cgroup2 cgroup2 rw")
    write_v2_cgroup(tmp_path / "unified", "max", 100)
    assert cgroups.get_available_bytes(tmp_path) is None


def test_require_memory_applies_cgroup_limit(monkeypatch):
    monkeypatch.setattr(cgroups, "get_available_bytes", lambda: 1000)
    memory.require_memory(1000, "Training", "")
    with pytest.raises(TercetError, match="Training needs"):
        memory.require_memory(1001, "Training", "")
