"""A corpus as rows of tokens, split once and for all into training and held-out rows."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accelrepro.data.indexed import IGNORED, Documents


class Row(NamedTuple):
    tokens: NDArray[np.int64]
    labels: NDArray[np.int64]  # the tokens again, or IGNORED where they are not to be learnt

    @property
    def is_target(self) -> NDArray[np.bool_]:
        """For each token after the first, whether it is predicted."""
        return np.asarray(self.labels[1:] != IGNORED)


class Rows:
    def __init__(
        self, tokens: Documents, labels: Documents, chosen: NDArray[Any], max_length: int
    ) -> None:
        """Cut the chosen documents into rows that overlap by a token, so no target is lost."""
        targets = tokens.lengths[chosen].astype(np.int64) - 1
        pieces = -(-targets // (max_length - 1))
        piece_number = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        offsets = piece_number * (max_length - 1)
        self._tokens, self._labels = tokens.tokens, labels.tokens
        self._starts = np.repeat(tokens.starts[chosen], pieces) + offsets
        self.lengths = np.minimum(np.repeat(targets, pieces) + 1 - offsets, max_length)
        self.documents = chosen

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Row:
        span = slice(self._starts[index], self._starts[index] + self.lengths[index])
        return Row(*(np.asarray(each[span], np.int64) for each in (self._tokens, self._labels)))

    def take(self, indexes: Sequence[int]) -> list[Row]:
        return [self[index] for index in indexes]


def split_indexes(count: int, held_out: float, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return which of `count` items are for training, and which are held out."""
    # RandomState's stream is frozen, so the split is the same in every version of NumPy.
    order = np.random.RandomState(seed).permutation(count)
    kept_back = min(max(round(count * held_out), 1), count - 1)
    return np.sort(order[kept_back:]), np.sort(order[:kept_back])


def split(folder: Path, held_out: float, seed: int, max_length: int) -> tuple[Rows, Rows]:
    """Return the training rows and the held-out rows. No document is in both."""
    tokens = Documents(folder / "tokens.bin")
    labels = Documents(folder / "labels.bin") if (folder / "labels.bin").exists() else tokens
    training, testing = split_indexes(len(tokens.lengths), held_out, seed)
    return Rows(tokens, labels, training, max_length), Rows(tokens, labels, testing, max_length)


def count_overlap(training: Rows, held_out: Rows) -> int:
    """Count the held-out rows whose very tokens are also a training row."""

    def fingerprint(row: Row) -> bytes:
        return hashlib.blake2b(row.tokens.tobytes(), digest_size=12).digest()

    tested = [fingerprint(held_out[index]) for index in range(len(held_out))]
    unseen = set(tested)
    for index in np.flatnonzero(np.isin(training.lengths, held_out.lengths)).tolist():
        unseen.discard(fingerprint(training[index]))
    return sum(each not in unseen for each in tested)
