"""The bytes and lines of a file, compressed or not, within size limits."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

import polars as pl

from tercet.common.errors import TercetError
from tercet.common.fingerprints import get_file_stamp
from tercet.common.memory import get_free_bytes, require_memory
from tercet.readers.format import ReaderContext

MAX_LINE_LENGTH = 1_000_000  # characters
MAX_UNCOMPRESSED_BYTES = 16 * 2**30
_CHUNK_SIZE = 2**22
_MEMORY_FACTOR = 4  # memory needed while loading, per byte of text
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
}
_TAR_NAME = re.compile(r"(?i).*\.(tar(\.(gz|bz2|xz|zst|zstd))?|tgz|tbz2|txz|tzst)")
_CORRUPTION_ERRORS = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x1a]|\x00{4}")


@lru_cache(maxsize=4)
def _list_member_names(path: Path, is_zip: bool, stamp: tuple[int, int]) -> list[str]:
    """Listing a tar archive decompresses all of it. `stamp` only invalidates the cached result."""
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            return sorted({entry.filename for entry in archive.infolist() if not entry.is_dir()})
    with tarfile.open(path) as tar:
        return sorted({entry.name for entry in tar if entry.isfile()})


@dataclass(frozen=True)
class Source:
    path: Path
    member: str = ""  # of a tar or zip archive

    def __str__(self) -> str:
        return f"{self.path}#{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name or self.path.name

    @property
    def stem(self) -> str:
        """The name without any suffix."""
        return self.name.partition(".")[0]

    @property
    def suffix(self) -> str:
        """The suffix that denotes the format, before that of any compression."""
        for name in (Path(self.name.lower()), Path(self.path.name.lower())):
            is_compressed = name.suffix in (*_OPENERS, ".zip")
            if suffix := Path(name.stem).suffix if is_compressed else name.suffix:
                return suffix
        return ""

    @property
    def is_archive(self) -> bool:
        return not self.member and (self._is_zip or bool(_TAR_NAME.fullmatch(self.path.name)))

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"

    def list_members(self) -> list[Source]:
        """The regular files in this archive, without the metadata files that macOS adds."""
        with self._report_errors():
            names = _list_member_names(self.path, self._is_zip, get_file_stamp(self.path))
        members = [Source(self.path, name) for name in names]
        return [member for member in members if not member.name.startswith(("._", ".DS_Store"))]

    def resolve_member(self) -> Source:
        """The only file in this archive, or this source if it is not an archive."""
        if not self.is_archive:
            return self
        if len(members := self.list_members()) != 1:
            raise TercetError(f"{self} contains {len(members)} files, not one. Extract it first.")
        return members[0]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        source = self.resolve_member()
        with self._report_errors(), ExitStack() as stack:
            stream = stack.enter_context(source._open_file(stack))
            if decompress := _OPENERS.get(Path(source.name).suffix.lower()):
                stream = stack.enter_context(decompress(stream, "rb"))
            yield stream

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, *_CORRUPTION_ERRORS) as error:
            reason = str(getattr(error, "strerror", None) or error).partition("\n")[0]
            raise TercetError(f"Cannot read {self}: {reason.rstrip(':')}.") from None

    def _open_file(self, stack: ExitStack) -> IO[bytes]:
        if not self.member:
            return self.path.open("rb")
        if self._is_zip:
            archive = stack.enter_context(zipfile.ZipFile(self.path))
            if self.member in archive.namelist():
                return archive.open(self.member)
        else:
            tar = stack.enter_context(tarfile.open(self.path))  # noqa: SIM115
            for entry in tar:
                if entry.name == self.member and (stream := tar.extractfile(entry)):
                    return stream
        raise TercetError(f"{self.path} holds no file named {self.member}.")

    def read_text(self, context: ReaderContext) -> str:
        chunks, size, free_bytes = [], 0, get_free_bytes()
        for text in self._decode_chunks(context):
            self._check_size(size := size + len(text), free_bytes)
            chunks.append(text)
        if not chunks:
            raise TercetError(f"{self} is empty.")
        return "".join(chunks)

    def read_bytes(self) -> bytes:
        chunks, size, free_bytes = [], 0, get_free_bytes()
        with self.open() as stream:
            while chunk := stream.read(_CHUNK_SIZE):
                self._check_size(size := size + len(chunk), free_bytes)
                chunks.append(chunk)
        return b"".join(chunks)

    def read_lines(self, context: ReaderContext) -> pl.DataFrame:
        """The lines that are not empty, as `line` (counted from 1) and `text`."""
        chunks, first_line, size, free_bytes = [], 1, 0, get_free_bytes()
        for text in self._decode_chunks(context):
            lines = pl.Series("text", [text]).str.split("\n").explode().to_frame()
            newline_count = len(lines) - 1
            lines = lines.with_row_index("line", first_line).filter(pl.col("text") != "")
            if "\0" in text:
                line = first_line + text.count("\n", 0, text.index("\0"))
                raise self._build_decoding_error(context, line)
            candidates = lines.filter(pl.col("text").str.len_bytes() > MAX_LINE_LENGTH)  # faster
            long_lines = candidates.filter(pl.col("text").str.len_chars() > MAX_LINE_LENGTH)
            if len(long_lines):
                raise TercetError(
                    f"{self}, line {long_lines['line'][0]}: longer than the limit of "
                    f"{MAX_LINE_LENGTH:,} characters."
                )
            self._check_size(size := size + len(text) + 20 * len(lines), free_bytes)
            chunks.append(lines)
            first_line += newline_count
        if not sum(map(len, chunks)):
            raise TercetError(f"{self} is empty.")
        return pl.concat(chunks)

    def _decode_chunks(self, context: ReaderContext) -> Iterator[str]:
        """The decoded file, in chunks of whole lines."""
        encoding, line = context.format.encoding, 1
        with self.open() as stream:
            try:
                # Undecodable bytes become lone surrogates, so that their line is known.
                decoded = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
                while text := decoded.read(_CHUNK_SIZE) + decoded.readline(MAX_LINE_LENGTH + 1):
                    text.encode()
                    yield text
                    line += text.count("\n")
            except UnicodeEncodeError as error:
                raise self._build_decoding_error(
                    context, line + text.count("\n", 0, error.start)
                ) from None
            except UnicodeError:
                raise self._build_decoding_error(context, line) from None
            except LookupError:
                raise TercetError(f"Unknown text encoding {encoding!r}.") from None

    def _build_decoding_error(self, context: ReaderContext, line: int) -> TercetError:
        with self.open() as stream:
            start = stream.read(4096)
        has_utf16_mark = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not has_utf16_mark and len(_CONTROL_BYTES.findall(start)) > 2:
            return TercetError(
                f"{self} is a binary file, not text. Tercet recognizes a binary format only by "
                "these suffixes: .parquet, .xlsx, .xls, .ods, .gz, .bz2, .xz, .zst, .zip, .tar."
            )
        return TercetError(
            f"{self}, line {line}: not {context.format.encoding.removesuffix('-sig')} text. "
            f"Save it as UTF-8, or name its encoding: "
            f"{context.format_option('encoding', 'cp1252')} or "
            f"{context.format_option('encoding', 'utf-16')}, for example."
        )

    def _check_size(self, size: int, free_bytes: int) -> None:
        if size > MAX_UNCOMPRESSED_BYTES:
            limit = MAX_UNCOMPRESSED_BYTES // 2**30
            raise TercetError(f"{self} exceeds the limit of {limit} GB, uncompressed.")
        require_memory(_MEMORY_FACTOR * size, f"Reading {self}", "Use a part of it.", free_bytes)
