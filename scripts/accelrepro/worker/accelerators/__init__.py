"""The accelerators, in the order that `auto` prefers them."""

from accelrepro.worker.accelerators.base import Accelerator
from accelrepro.worker.accelerators.cpu import Cpu
from accelrepro.worker.accelerators.cuda import Cuda
from accelrepro.worker.protocol import Unsupported

ACCELERATORS: list[Accelerator] = [Cuda(), Cpu()]


def find_accelerator(name: str) -> Accelerator:
    present = [accelerator for accelerator in ACCELERATORS if accelerator.device_count()]
    for accelerator in present:
        if name in ("auto", accelerator.name):
            return accelerator
    found = ", ".join(f"{each.name} ({each.device_name()})" for each in present)
    raise Unsupported(f"There is no {name} device here. Found: {found}.")
