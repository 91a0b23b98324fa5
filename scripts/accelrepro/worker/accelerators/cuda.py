"""NVIDIA GPUs."""

from collections.abc import Callable

import torch

from accelrepro.worker.accelerators.base import Accelerator


class Cuda(Accelerator):
    name = "cuda"

    def device_count(self) -> int:
        # AMD's and Hygon's builds of torch answer to `cuda` too.
        return (
            torch.cuda.device_count() if torch.cuda.is_available() and not torch.version.hip else 0
        )

    def device_name(self) -> str:
        return torch.cuda.get_device_name()

    def runtime(self) -> str:
        return f"CUDA {torch.version.cuda}"

    def memory_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)

    def claim(self, index: int) -> torch.device:
        torch.cuda.set_device(index)
        return torch.device("cuda", index)

    def synchronize(self) -> None:
        for index in self._in_use():
            torch.cuda.synchronize(index)

    def reset_peak_memory(self) -> None:
        for index in self._in_use():
            torch.cuda.reset_peak_memory_stats(index)

    def peak_memory_bytes(self) -> int:
        return max(torch.cuda.max_memory_allocated(index) for index in self._in_use())

    def watch_other_process(self) -> Callable[[int], int | None]:
        # A container hides which process holds what, so watch the free memory fall instead.
        free_before, _ = torch.cuda.mem_get_info()
        return lambda pid: free_before - torch.cuda.mem_get_info()[0]

    def memory_now_mib(self) -> dict[str, float | None]:
        return {
            "allocated_memory_mib": max(map(torch.cuda.memory_allocated, self._in_use())) / 2**20,
            "reserved_memory_mib": max(map(torch.cuda.memory_reserved, self._in_use())) / 2**20,
        }

    def allow_tf32(self, allowed: bool) -> bool:
        torch.backends.cudnn.allow_tf32 = allowed
        return allowed and torch.cuda.get_device_capability() >= (8, 0)

    def lacks_precision(self, precision: str) -> bool:
        return precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False)

    def _in_use(self) -> set[int]:
        # A model may be spread over several; touching any other would open a context on it.
        holding = (i for i in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(i))
        return {torch.cuda.current_device(), *holding}
