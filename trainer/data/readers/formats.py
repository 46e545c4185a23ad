"""What a table's file holds, going by its first bytes, and unpacking it if it is compressed or archived."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

from trainer.data.notes import listed
from trainer.errors import DataError

START_SIZE = 1 << 16
_TABLE_FORMATS = "A table is CSV or other delimited text, JSON, JSON Lines, Parquet, or a workbook."
_ZIP_START, _XLS_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_AS_CSV, _UNPACK = "Save it as CSV.", "Unpack it."
_AS_ARRAYS = "For arrays, write a config with `data: {arrays: {inputs: x.npy, targets: y.npy}}`."
# How a file starts, what it is then, and what to do with it.
_OTHER_FORMATS = (
    (rb"\x93NUMPY", "a NumPy array", _AS_ARRAYS),
    (rb"\0\0[\x08-\x0e][\x01-\x04]\0", "an IDX array", _AS_ARRAYS),
    (rb"(?i)(\s*+%[^\n]*+)*+\s*+@relation\s", "an ARFF file", _AS_CSV),
    (rb"ARROW1|FEA1", "an Arrow or Feather file", _AS_CSV),
    (rb"\x89HDF", "an HDF5 file", _AS_CSV),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _AS_CSV),
    (rb"SQLite format 3\0|.{8}DUCK[^ -~]", "a database", _AS_CSV),
    (rb"\x80[\x02-\x05]", "a Python pickle", _AS_CSV),
    (rb"\$FL[23]@", "an SPSS file", _AS_CSV),
    (rb"<stata_dta>|[n-s][\x01\x02]\x01\0", "a Stata file", _AS_CSV),
    (rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]", "an R data file", _AS_CSV),
    (rb"%PDF-", "a PDF file", _AS_CSV),
    (rb"(?i)\s*<(\?xml|!doctype|html|table)\b", "an XML or HTML page", _AS_CSV),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "For images, name a folder that holds one folder a class."),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive", _UNPACK),
)
# With `columns`, the likes of this may be a number and a time of day.
_LIBSVM = (rb"[-+\d.,]++( qid:\d+)?([ \t]++\d++:[-+\d.eE]++)++[ \t]*[\r\n#]", "a LibSVM file", _AS_CSV)
_NO_DATA = re.compile(
    r"(^|/)(\.[^/.]|__MACOSX/)|(^|/)(readme|licen[cs]e)[^/]*$|\.(md|pdf|names)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Content:
    """A file's bytes, unpacked. `file` is the file itself, whose position shows the progress."""

    path: Path
    file: io.BufferedReader
    stream: io.BufferedReader

    @property
    def start(self) -> bytes:
        return self.stream.peek(START_SIZE)

    @property
    def kind(self) -> Literal["parquet", "workbook", "text"]:
        start = self.start[:4]
        return "parquet" if start == b"PAR1" else "workbook" if start in (_ZIP_START, _XLS_START) else "text"

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A file of the unpacked bytes, for a reader that seeks."""
        if self.stream is self.file and self.file.seekable():
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, "table").open("wb") as copy:
                shutil.copyfileobj(self.stream, copy)
            yield Path(copy.name)


@contextlib.contextmanager
def open_content(path: Path) -> Iterator[Content]:
    with contextlib.ExitStack() as stack:

        def buffered(unpacked: Any) -> io.BufferedReader:
            return stack.enter_context(io.BufferedReader(unpacked, START_SIZE))

        stream = file = buffered(io.FileIO(path))
        packing = ""
        try:
            for name, (magic, open_compressed) in _COMPRESSIONS.items():
                if stream is file and re.match(magic, file.peek()):
                    packing, stream = name, buffered(open_compressed(file))
            if file.seekable() and stream.peek()[257:263] in (b"ustar\0", b"ustar "):
                packing = "tar"
                tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))
                names = [member.name for member in tar if member.isfile()]
                stream = buffered(tar.extractfile(_only_table(path, names)))
            elif file.seekable() and stream is file and file.peek().startswith(_ZIP_START):
                packing = "zip or workbook"
                archive = stack.enter_context(zipfile.ZipFile(file))
                if {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist()):
                    stream = buffered(_open_zipped(path, archive))
                else:
                    file.seek(0)
            yield Content(path, file, stream)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile) as error:
            # gzip and bz2 report damage as an OSError with no number.
            if not packing or getattr(error, "errno", None):
                raise
            raise DataError(f"{path} is a damaged {packing} file: {error}") from None


def _open_zipped(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    name = _only_table(path, [member.filename for member in archive.infolist() if not member.is_dir()])
    try:
        return archive.open(name)
    except RuntimeError:
        raise DataError(f"{path} has a password, or a rare compression. {_UNPACK}") from None


def _only_table(path: Path, names: Sequence[str]) -> str:
    tables = [name for name in names if not _NO_DATA.search(name)]
    if tables and all(PurePosixPath(name).suffix == ".npy" for name in tables):
        raise DataError(f"{path} holds NumPy arrays. {_TABLE_FORMATS} {_AS_ARRAYS}")
    if not tables:
        raise DataError(f"{path} holds no table.")
    if len(tables) > 1:
        raise DataError(f"{path} holds several files: {listed(tables)}. Unpack it, and name the one to read.")
    return tables[0]


def refuse_other_formats(content: Content, has_names: bool) -> None:
    """Name the format of a file that would otherwise pass for damaged text."""
    start = content.start.removeprefix(b"\xef\xbb\xbf")
    for magic, name, advice in _OTHER_FORMATS + (() if has_names else (_LIBSVM,)):
        if re.match(magic, start):
            raise DataError(f"{content.path} is {name}. {_TABLE_FORMATS} {advice}")
