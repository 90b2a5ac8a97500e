"""Resolving benchmark files: from `TERCET_DATA`, from the cache, or by downloading them."""

import csv
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pooch
import requests

from tercet.common.cache import get_cache_directory
from tercet.common.errors import TercetError

_RETRY_COUNT = 3  # pooch waits 1, 2 and 3 s before the retries
_TIMEOUT_SECONDS = 20


class Download(NamedTuple):
    sha256: str  # empty if unknown; the commit in the URL then identifies the file
    url: str


def read_manifest() -> dict[str, Download]:
    """The download of every benchmark file, by its path relative to the data directory."""
    with Path(__file__).with_name("downloads.tsv").open(encoding="utf-8") as stream:
        rows = csv.DictReader(stream, delimiter="\t")
        return {row["file"]: Download(row["sha256"], row["url"]) for row in rows}


def fetch_files(file_names: Iterable[str], downloads: Mapping[str, Download]) -> dict[str, Path]:
    """A verified local path for each file. Only a complete, verified download enters the cache."""
    download_directory = get_cache_directory() / "data"
    data_directory = Path(os.environ.get("TERCET_DATA") or download_directory).expanduser()
    paths, missing_downloads = {}, {}
    for name in dict.fromkeys(file_names):
        if name not in downloads:
            raise TercetError(f"{name} is not a benchmark file. Set data.path to its directory.")
        user_path, cached_path = data_directory / name, download_directory / name
        paths[name] = user_path if user_path.is_file() else cached_path
        if _is_valid_file(paths[name], downloads[name].sha256):
            continue
        if paths[name] != cached_path:
            raise TercetError(
                f"{user_path} is not the published file: its sha256 differs. Remove it from "
                "TERCET_DATA, or set data.path to read a modified copy."
            )
        missing_downloads[name] = downloads[name]
    _download_files(missing_downloads, download_directory)
    return paths


def _is_valid_file(path: Path, sha256: str) -> bool:
    return path.is_file() and (not sha256 or pooch.file_hash(str(path)) == sha256)


def _download_files(downloads: Mapping[str, Download], directory: Path) -> None:
    pooch.get_logger().setLevel("WARNING")
    repository = pooch.Pooch(
        directory,
        base_url="",
        registry={name: download.sha256 or None for name, download in downloads.items()},
        urls={name: download.url for name, download in downloads.items()},
        retry_if_failed=_RETRY_COUNT,
    )
    names = list(downloads)
    for index, name in enumerate(names):
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
        try:
            repository.fetch(name, downloader=downloader)
        except (OSError, ValueError) as error:
            listing = "".join(f"\n  {file}  {downloads[file].url}" for file in names[index:])
            raise TercetError(
                f"Could not download {name}: {_describe_error(error)}. Retry, or save these files "
                f"under these names in a directory and set TERCET_DATA to it:{listing}"
            ) from None


def _describe_error(error: Exception) -> str:
    if isinstance(error, requests.HTTPError):
        return f"the server returned HTTP status {error.response.status_code}"
    if isinstance(error, requests.RequestException):
        return "the connection failed or was interrupted"
    return "the response has the wrong sha256" if isinstance(error, ValueError) else str(error)
