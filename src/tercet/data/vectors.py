"""Pretrained vectors: for words from a text file, and for phrases from a sentence encoder."""

from collections.abc import Collection

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.cache import Codec, get_or_compute, get_or_compute_entry
from tercet.common.errors import TercetError
from tercet.common.fingerprints import get_file_stamp, list_files
from tercet.readers import Source

_ARRAY_CODEC = Codec[ndarray](".npy", lambda array, stream: np.save(stream, array), np.load)


def read_vectors(source: Source, names: Collection[str], fold: bool = False) -> dict[str, Tensor]:
    """The vectors of `names` in a GloVe or word2vec text file, which is read as a stream.

    With `fold`, `names` are lower-case words that match case-insensitively.
    """

    def read_matrix() -> tuple[list[str], Tensor]:
        vectors = _read_vectors(source, names, fold)
        return list(vectors), torch.stack(list(vectors.values()))

    matched_names, matrix = get_or_compute(
        ["vectors", str(source), fold, sorted(names)], read_matrix
    )
    return dict(zip(matched_names, matrix, strict=True))


def _read_vectors(source: Source, names: Collection[str], ignore_case: bool) -> dict[str, Tensor]:
    vectors: dict[str, Tensor] = {}
    width = None
    with source.open() as lines:
        for line_number, line in enumerate(lines, 1):
            text = line.decode("utf-8-sig", "replace").strip()
            token, _, value_text = text.partition("\t" if "\t" in text else " ")
            if not token or (line_number == 1 and token.isdigit() and value_text.isdigit()):
                continue  # an empty line, or word2vec's header of vector count and width
            width = width or len(value_text.split())
            name = token.lower() if ignore_case else token
            # With exact matching, the first two lines are parsed in any case, to check the format.
            if name not in names and (ignore_case or line_number > 2):
                continue
            if name in vectors and name != token:
                continue  # only the lower-case spelling replaces an earlier vector
            fields = value_text.split()
            values = _parse_values(fields, width)
            if values is None:
                raise TercetError(
                    f"{source}, line {line_number}: expected a name and {width} numbers. "
                    "A name that contains spaces must be followed by a tab."
                )
            if name in names and len(fields) == width:  # GloVe also lists a few phrases
                vectors[name] = torch.from_numpy(values)
    if not vectors:
        raise TercetError(f"{source} has a vector for none of the names or words in the data.")
    return vectors


def _parse_values(fields: list[str], width: int) -> ndarray | None:
    """The last `width` fields as an array, or None unless they are that many finite numbers."""
    try:
        values = np.array(fields[-width:], np.float32)
    except ValueError:
        return None
    return values if width and len(values) == width and np.isfinite(values).all() else None


def encode_texts(texts: list[str], encoder: str) -> Tensor:
    """One vector per text [n, the encoder's width], computed once and cached."""
    # An encoder in a local directory may be retrained under the same name.
    key = [encoder, texts, *map(get_file_stamp, list_files(encoder))]
    return torch.from_numpy(
        get_or_compute_entry("text", key, lambda: _run_encoder(texts, encoder), _ARRAY_CODEC)
    )


def _run_encoder(texts: list[str], encoder: str) -> ndarray:
    from sentence_transformers import SentenceTransformer

    try:
        model = SentenceTransformer(encoder)
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise TercetError(f"Cannot load entities.encoder={encoder}: {reason}") from None
    unique_texts, inverse_indices = np.unique(np.array(texts, object), return_inverse=True)
    vectors = model.encode(unique_texts.tolist(), batch_size=128, show_progress_bar=True)
    return np.asarray(vectors, np.float32)[inverse_indices]


def compute_principal_axes(vectors: Tensor, count: int) -> Tensor:
    """The first principal axes [width, count] of `vectors` [n, width], without centering."""
    vectors = vectors.double()
    return torch.linalg.eigh(vectors.T @ vectors).eigenvectors.flip(1)[:, :count].float()


def reduce_vectors(vectors: Tensor, width: int, train_count: int, mean_norm: float) -> Tensor:
    """Reduce `vectors` by PCA to at most `width` columns, and scale them to `mean_norm`.

    The PCA and the scale are fitted to the first `train_count` rows only.
    """
    if vectors.shape[1] > width:
        vectors = vectors - vectors[:train_count].mean(0)
        vectors = vectors @ compute_principal_axes(vectors[:train_count], width)
    return vectors * (mean_norm / vectors[:train_count].norm(dim=1).mean().clamp_min(1e-12))
