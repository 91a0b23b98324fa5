"""What a task may ask of a device. No task names a vendor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch


class Accelerator(ABC):
    name: ClassVar[str]  # as config spells it
    # Whether the first use of each shape costs extra, so that a warm-up must have the real ones.
    warms_up_by_shape: ClassVar[bool] = True

    @abstractmethod
    def device_count(self) -> int:
        """Return how many are present, which may be none."""

    @abstractmethod
    def device_name(self) -> str: ...

    @abstractmethod
    def memory_bytes(self) -> int:
        """Return the capacity of one device."""

    @abstractmethod
    def claim(self, index: int) -> torch.device:
        """Make a device this process's own."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def reset_peak_memory(self) -> None: ...

    @abstractmethod
    def peak_memory_bytes(self) -> int | None: ...

    @abstractmethod
    def watch_other_process(self) -> Callable[[int], int | None]:
        """Return a function that reads the memory of a process yet to start, by its id."""

    def memory_now_mib(self) -> dict[str, float | None]:
        """Return what tensors take and what the allocator holds, where the device tells."""
        return {"allocated_memory_mib": None, "reserved_memory_mib": None}

    def max_processes(self) -> int:
        return self.device_count()

    def allow_tf32(self, allowed: bool) -> bool:
        """Return whether fp32 convolutions now take TF32's shortcut."""
        return False

    def runtime(self) -> str | None:
        """Name the vendor's software and its version."""
        return None

    def lacks_precision(self, precision: str) -> bool:
        """Say whether the hardware is known to have no such arithmetic, whatever a probe finds."""
        return False
