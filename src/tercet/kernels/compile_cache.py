"""The disk cache of compiled Numba kernels, keyed by the source code that they depend on.

Numba checks only the file that defines a kernel, so it misses a changed helper or constant in
another file. It also unpickles an index before it checks it, which fails after a module or class is
renamed. Here, each module's kernels get a directory that is named by a digest of that module and of
the Tercet modules that it imports, directly or not. An outdated file is therefore never opened, and
installations with identical source share their compiled kernels.

A module must import each Tercet class that its kernels receive, because the index refers to it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
from numba.core.caching import UserProvidedCacheLocator

from tercet.common.cache import get_cache_directory
from tercet.common.fingerprints import compute_digest, compute_file_digest

_SOURCE_ROOT = Path(__file__).parents[2]
# A regular expression is much faster than `ast.parse`, and this runs at import.
_IMPORT_PATTERN = re.compile(
    r"^ *(?:lazy )?(?:from (tercet[\w.]*) import (\([^)]*\)|.*)|import (tercet[\w.]*))", re.M
)


class KernelCacheLocator(UserProvidedCacheLocator):
    def get_cache_path(self) -> str:
        return str(find_kernel_directory(Path(self._py_file)))

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> KernelCacheLocator:
        return cls(py_func, py_file)


def create_decorator(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(**options)` with this cache. Other Numba code in the process is not affected."""

    def decorate_kernel(function: Callable[..., Any]) -> Any:
        can_cache = find_kernel_directory(Path(function.__code__.co_filename)) is not None
        previous_locators = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{KernelCacheLocator.__name__}"
        try:
            return numba.njit(cache=can_cache, **options)(function)
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = previous_locators

    return decorate_kernel


def get_root_directory() -> Path:
    """`NUMBA_CACHE_DIR`, or else a directory in Tercet's cache."""
    return Path(numba.config.CACHE_DIR or get_cache_directory() / "numba")


@cache
def find_kernel_directory(source_file: Path) -> Path | None:
    """The directory for the kernels of `source_file`, or None if no candidate is writable."""
    if not source_file.is_file():
        return None
    digest = compute_digest(sorted(map(compute_file_digest, list_dependencies(source_file))))
    name = f"tercet-{source_file.parent.name}-{source_file.stem}-{digest[:16]}"
    for parent in (get_root_directory(), source_file.parent / "__pycache__"):
        directory = (parent / name).absolute()
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=directory).close()
            return directory
    return None


def list_dependencies(source_file: Path) -> set[Path]:
    """`source_file` and the transitive closure of the Tercet files that it imports."""
    dependencies, pending = {source_file}, [source_file]
    while pending:
        new_files = _list_imported_files(pending.pop()) - dependencies
        dependencies |= new_files
        pending += new_files
    return dependencies


@cache
def _list_imported_files(source_file: Path) -> frozenset[Path]:
    paths = (_SOURCE_ROOT.joinpath(*name.split(".")) for name in _parse_imports(source_file))
    return frozenset(
        file
        for path in paths
        for file in (path.with_suffix(".py"), path / "__init__.py")
        # A case-insensitive file system would take the class `Graph` for the module `graph`.
        if path.name.islower() and file.is_file()
    )


def _parse_imports(source_file: Path) -> Iterator[str]:
    """The dotted names that `source_file` imports from Tercet. Some are not modules."""
    for package, members, module in _IMPORT_PATTERN.findall(source_file.read_text("utf-8")):
        yield package or module
        yield from (f"{package}.{member}" for member in re.findall(r"\w+", members))
