"""A corpus as rows of tokens, split once and for all into training and held-out rows."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accelrepro.data.indexed import Documents

Row = NDArray[np.int64]


class Rows:
    def __init__(self, documents: Documents, chosen: NDArray[Any], max_length: int) -> None:
        """Cut the chosen documents into rows that overlap by a token, so no target is lost."""
        targets = documents.lengths[chosen].astype(np.int64) - 1
        pieces = -(-targets // (max_length - 1))
        piece_number = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        offsets = piece_number * (max_length - 1)
        self._tokens = documents.tokens
        self._starts = np.repeat(documents.starts[chosen], pieces) + offsets
        self.lengths = np.minimum(np.repeat(targets, pieces) + 1 - offsets, max_length)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Row:
        start = self._starts[index]
        return np.asarray(self._tokens[start : start + self.lengths[index]], dtype=np.int64)

    def take(self, indexes: Sequence[int]) -> list[Row]:
        return [self[index] for index in indexes]


def split(documents: Documents, held_out: float, seed: int, max_length: int) -> tuple[Rows, Rows]:
    """Return the training rows and the held-out rows. No document is in both."""
    count = len(documents.lengths)
    # RandomState's stream is frozen, so the split is the same in every version of NumPy.
    order = np.random.RandomState(seed).permutation(count)
    kept_back = min(max(round(count * held_out), 1), count - 1)
    training, testing = np.sort(order[kept_back:]), np.sort(order[:kept_back])
    return Rows(documents, training, max_length), Rows(documents, testing, max_length)


def count_overlap(training: Rows, held_out: Rows) -> int:
    """Count the held-out rows whose very tokens are also a training row."""

    def fingerprint(row: Row) -> bytes:
        return hashlib.blake2b(row.tobytes(), digest_size=12).digest()

    tested = [fingerprint(held_out[index]) for index in range(len(held_out))]
    unseen = set(tested)
    for index in np.flatnonzero(np.isin(training.lengths, held_out.lengths)).tolist():
        unseen.discard(fingerprint(training[index]))
    return sum(each not in unseen for each in tested)
