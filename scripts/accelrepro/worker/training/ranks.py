"""What the processes of one run tell each other, apart from their gradients."""

from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


class Ranks:
    def __init__(self) -> None:
        self.count = dist.get_world_size() if dist.is_initialized() else 1
        self.mine = dist.get_rank() if dist.is_initialized() else 0
        # On the host, so that agreeing on something never waits for the device's queue.
        self._group = dist.new_group(backend="gloo") if self.count > 1 else None

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, once all have given theirs."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, group=self._group)
        return values

    def wait_for_all(self) -> None:
        self.gather(None)

    def close(self) -> None:
        if self.count > 1:
            dist.destroy_process_group()
