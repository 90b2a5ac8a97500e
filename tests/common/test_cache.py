import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tercet.common import cache
from tercet.common.cache import JSON_CODEC
from tercet.common.errors import TercetError


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def get_or_compute_json(key, compute, namespace="test"):
    return cache.get_or_compute_entry(namespace, key, compute, JSON_CODEC)


def test_entries_are_stored_by_namespace_and_key():
    assert cache.read_entry("test", "a", JSON_CODEC) is None
    assert get_or_compute_json("a", lambda: 1) == 1
    assert get_or_compute_json("b", lambda: 2) == 2
    assert get_or_compute_json("a", lambda: 3, namespace="other") == 3
    assert get_or_compute_json("a", lambda: 4) == cache.read_entry("test", "a", JSON_CODEC) == 1


def test_concurrent_callers_compute_once():
    compute = Mock(side_effect=lambda: time.sleep(0.2) or 7)
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(get_or_compute_json, ["a"] * 3, [compute] * 3)) == [7] * 3
    assert compute.call_count == 1


def test_corrupt_entry_is_replaced(cache_directory):
    get_or_compute_json("a", lambda: [1])
    [path] = cache_directory.rglob("*.json")
    path.write_text("[1")
    assert cache.read_entry("test", "a", JSON_CODEC) is None
    assert get_or_compute_json("a", lambda: [2]) == cache.read_entry("test", "a", JSON_CODEC) == [2]


@pytest.mark.parametrize("error_type", [OSError, ValueError, TercetError])
def test_compute_error_propagates_and_releases_lock(error_type):
    with pytest.raises(error_type, match=r"^failed$"):
        get_or_compute_json("a", Mock(side_effect=error_type("failed")))
    assert get_or_compute_json("a", lambda: 1) == 1


def test_unwritable_directory_fails_only_lock_entry(cache_directory):
    cache_directory.touch()
    assert get_or_compute_json("a", lambda: 1) == 1
    with pytest.raises(TercetError, match="Cannot write to"), cache.lock_entry("test", "a"):
        pass


def test_get_or_compute_stores_copies_only_in_the_sweep_directory(tmp_path, cache_directory):
    with cache.use_sweep_cache(tmp_path / "sweep"):
        cache.get_or_compute("a", lambda: {1}).add(2)
        assert cache.get_or_compute("a", set) == {1}
    assert cache.get_or_compute("a", set) == set()
    assert not cache_directory.exists()
