"""The exception and the warning whose messages are written for users."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class TercetError(Exception):
    """A problem the user can fix. Commands print it without a traceback."""


class SkippedRowsWarning(UserWarning):
    """Some rows of a batch were skipped. `row_indices` lists all of them, counted from 0."""

    def __init__(self, message: str, row_indices: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.row_indices = row_indices


def build_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> TercetError:
    """An error for a `name` that is not in `known_names`, with up to three similar ones."""
    names_by_key = {known_name.casefold(): known_name for known_name in known_names}
    query = name.casefold()
    similar_keys = get_close_matches(query, names_by_key, n=3)
    similar_keys = similar_keys or [key for key in names_by_key if query in key][:3]
    suggestions = ", ".join(repr(names_by_key[key]) for key in similar_keys)
    hint = f" Did you mean {suggestions}?" if suggestions else ""
    return TercetError(f"Unknown {kind} {name!r}.{hint}")
