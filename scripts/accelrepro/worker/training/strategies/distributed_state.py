"""torch's distributed checkpoints, read through the allow-list and failing with their cause."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save

from accelrepro.worker.checkpoints.unpickling import DcpReader


def save_distributed(state: dict[str, Any], folder: Path) -> None:
    with _first_cause():
        save(state, checkpoint_id=folder)


def load_distributed(state: dict[str, Any], folder: Path, alone: bool = False) -> None:
    """Fill the tensors of `state` in place; `alone`, without the other processes."""
    with _first_cause(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        load(state, storage_reader=DcpReader(folder), no_dist=alone)


@contextmanager
def _first_cause() -> Iterator[None]:
    try:
        yield
    except CheckpointException as wrapper:  # which is no Exception, and would leave no record
        cause, _ = next(iter(wrapper.failures.values()))
        raise cause from wrapper
