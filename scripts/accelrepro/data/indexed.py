"""Tokenised documents in Megatron's `.bin`/`.idx` format. The worker reads them too."""

import struct
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accelrepro.files import replacing

IGNORED = -100  # the label of a token that is not to be learnt

# Magic, version, type code, number of sequences, number of documents plus one.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPES: dict[int, "np.dtype[Any]"] = {4: np.dtype("<i4"), 8: np.dtype("<u2")}
_UINT16_VOCABULARY_BELOW = 65500


def write_documents(path: Path, documents: Iterable[Sequence[int]], vocabulary: int) -> None:
    """Write the `.bin` file `path` and its index, one sequence a document."""
    code = 8 if vocabulary < _UINT16_VOCABULARY_BELOW else 4
    lengths = array("i")
    with replacing(path) as file:
        for document in documents:
            file.write(np.asarray(document, dtype=_TYPES[code]).tobytes())
            lengths.append(len(document))
    sizes = np.asarray(lengths, dtype="<i8") * _TYPES[code].itemsize
    with replacing(path.with_suffix(".idx")) as file:
        file.write(_HEADER.pack(_MAGIC, 1, code, len(lengths), len(lengths) + 1))
        file.write(np.asarray(lengths, dtype="<i4").tobytes())
        file.write((np.cumsum(sizes) - sizes).tobytes())
        file.write(np.arange(len(lengths) + 1, dtype="<i8").tobytes())


class Documents:
    """The documents that `write_documents` wrote, by memory map."""

    def __init__(self, path: Path) -> None:
        index = np.memmap(path.with_suffix(".idx"), mode="r")
        _, _, code, count, _ = _HEADER.unpack(index[: _HEADER.size].tobytes())
        self.tokens: NDArray[Any] = np.memmap(path, dtype=_TYPES[code], mode="r")
        self.lengths = np.frombuffer(index, "<i4", count, _HEADER.size)
        byte_starts = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)
        self.starts = byte_starts // _TYPES[code].itemsize
