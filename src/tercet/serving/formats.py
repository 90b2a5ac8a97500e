"""Choosing an output format from the suffix of the output path."""

from collections.abc import Mapping
from pathlib import Path

from tercet.common.errors import TercetError

# Format by suffix. The empty suffix also applies to standard output.
_PARQUET = dict.fromkeys((".parquet", ".pq"), "parquet")
TABLE_FORMATS = (
    dict.fromkeys(("", ".tsv", ".tab", ".txt"), "tsv") | {".csv": "csv", ".json": "json"} | _PARQUET
)
_WORD2VEC = dict.fromkeys(("", ".txt", ".vec", ".emb", ".w2v"), "word2vec")
EXPORT_FORMATS = _WORD2VEC | _PARQUET | {".npz": "npz"}
_BINARY_FORMATS = {"parquet": "Parquet", "npz": "A NumPy archive"}
# Rule files have no standard suffix, so only the suffixes of other formats are refused.
_NON_RULE_SUFFIXES = (
    *(".csv", ".json", ".jsonl", ".parquet", ".pq", ".xls", ".xlsx", ".nt", ".ttl", ".owl"),
    *(".html", ".htm", ".md", ".tex", ".pdf", ".xml", ".yaml", ".yml", ".py"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".npy", ".npz", ".pt", ".pkl"),
)


def choose_format(
    output_path: Path | None, formats: Mapping[str, str], requested_format: str | None = None
) -> str:
    """`requested_format` if given, else the entry of `formats` for the suffix of `output_path`."""
    suffix = output_path.suffix.lower() if output_path else ""
    output_format = requested_format or formats.get(suffix)
    if output_format is None:
        raise TercetError(
            f"Cannot write {output_path}: the suffix {suffix} is not supported. "
            f"Use one of {', '.join(filter(None, formats))}."
        )
    if output_format in _BINARY_FORMATS and output_path is None:
        raise TercetError(f"{_BINARY_FORMATS[output_format]} needs a file: add --output FILE.")
    return output_format


def choose_rule_format(output_path: Path | None, requested_format: str | None) -> str:
    """`requested_format` if given, else "tercet" unless the suffix denotes another format."""
    if not requested_format and output_path and output_path.suffix.lower() in _NON_RULE_SUFFIXES:
        raise TercetError(
            f"Cannot write {output_path}: the suffix {output_path.suffix} is not supported. "
            "Rule files are plain text: use .txt or .rules."
        )
    return requested_format or "tercet"
