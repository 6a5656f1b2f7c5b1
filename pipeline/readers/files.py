"""File access for readers: decompression with size limits, decoding, and translation of parser errors."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import pyarrow as pa

from nodelore.pipeline.errors import DataError, suggest_choice
from nodelore.pipeline.paths import HUB_PREFIX

MAX_CELL_BYTES = 8 * 2**20
MAX_NESTING_DEPTH = 32
MIN_UNPACKED_LIMIT_BYTES = 512 * 2**20
MAX_COMPRESSION_RATIO = 200

ARCHIVE_SUFFIXES = (".zip", ".tgz", ".tar", ".tar.gz")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zip": "zip"}
# The exceptions that parsers raise for a file that does not have the format of its extension.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, SyntaxError, EOFError, zlib.error)


def get_format_suffix(path: Path) -> str:
    """Return the lowercase extension before any compression suffix: .csv for Nodes.CSV.gz."""
    return (path.with_suffix("") if path.suffix.lower() in _CODECS else path).suffix.lower()


@contextmanager
def translate_parse_errors(name: Path | str, format_name: str) -> Iterator[None]:
    """Convert a parser's exception to a `DataError`: "`name` cannot be read as `format_name`"."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{name} is not {getattr(error, 'encoding', 'valid')} text. "
            "Save it as UTF-8, or set encoding to the file's encoding, such as cp1252 or utf-16."
        ) from None
    except RecursionError:
        raise build_nesting_error(name) from None
    except FileNotFoundError as error:
        raise DataError(f"{name} cannot be read as {format_name}: {error.filename or error} is missing.") from None
    except (*_PARSE_ERRORS, OSError, RuntimeError, pa.ArrowException, tarfile.TarError, zipfile.BadZipFile) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:300].rstrip(".")
        raise DataError(
            f"{name} cannot be read as {format_name}: {cause}. Check the file, or export it again."
        ) from None


def build_nesting_error(name: Path | str) -> DataError:
    return DataError(f"{name} is nested more than {MAX_NESTING_DEPTH} levels deep, which is the limit. Flatten it.")


def build_missing_path_error(path: Path) -> DataError:
    siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
    default_hint = f"Check the path, or write {HUB_PREFIX}OWNER/NAME for a Hub dataset."
    return DataError(f"{path} does not exist. {suggest_choice(path.name, siblings) if siblings else default_hint}")


def check_unpacked_size(path: Path, byte_count: int) -> None:
    """Reject a decompression bomb: raise `DataError` if `byte_count` is too large for the size of `path`."""
    if byte_count > (limit := max(MIN_UNPACKED_LIMIT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)):
        raise DataError(
            f"{path} unpacks to more than {limit // 2**20:,} MiB, the limit for a file of its size. "
            "If you trust it, unpack it yourself."
        )


def check_zip_size(path: Path) -> None:
    """Apply `check_unpacked_size` to a .zip, .npz or .xlsx file."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))


def _open_single_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise DataError(f"{path} contains {len(names)} files, not one table. Unpack it, or set it as path.")
        return archive.open(names[0])


def read_head(path: Path, encoding: str) -> str:
    """Return the first 64 KiB of `path`, decompressed and decoded with `encoding`, to recognize its format."""
    codec = _CODECS.get(path.suffix.lower())
    with _open_single_member(path) if codec == "zip" else pa.input_stream(path, compression=codec) as stream:
        return stream.read(2**16).decode(encoding, "replace").removeprefix("\ufeff")


class FileContents:
    """A file's bytes, decompressed and in UTF-8, for repeated reading. An uncompressed UTF-8 file is not buffered."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self.path = path
        self._buffer: bytes | bytearray | None = None
        if codec := _CODECS.get(path.suffix.lower()):
            self._buffer = bytearray()
            with _open_single_member(path) if codec == "zip" else pa.input_stream(path, compression=codec) as stream:
                while block := stream.read(2**24):
                    self._buffer += block
                    check_unpacked_size(path, len(self._buffer))
        if encoding not in ("utf-8", "utf-8-sig"):
            self._buffer = self.open_binary().read().decode(encoding).encode()

    def open_binary(self) -> pa.NativeFile:
        return pa.OSFile(str(self.path)) if self._buffer is None else pa.BufferReader(self._buffer)

    def open_text(self, newline: str | None = "") -> io.TextIOWrapper:
        """Open as text without a byte-order mark. By default, line endings are not translated."""
        return io.TextIOWrapper(self.open_binary(), encoding="utf-8-sig", newline=newline)

    def read_text(self) -> str:
        """Return the complete text, with every line ending translated to a line feed."""
        with self.open_text(newline=None) as text:
            return text.read()


@contextmanager
def extract_archive(path: Path) -> Iterator[Path]:
    """Yield a temporary directory with the contents of `path` if it is an archive, or else `path` unchanged."""
    if not (path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES)):
        yield path
        return
    with TemporaryDirectory(prefix="nodelore-") as parent:
        (directory := Path(parent, path.name)).mkdir()
        with translate_parse_errors(path, "an archive"):
            if path.suffix.lower() == ".zip":
                check_zip_size(path)
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(directory)
            else:
                _extract_tar(path, directory)
        yield directory


def _extract_tar(path: Path, directory: Path) -> None:
    """Extract regular files only. The data filter rejects a member that would be written outside `directory`."""
    with tarfile.open(path) as archive:
        for member in archive:
            check_unpacked_size(path, member.offset_data + member.size)
            if member.isfile():
                archive.extract(member, directory, set_attrs=False, filter="data")
