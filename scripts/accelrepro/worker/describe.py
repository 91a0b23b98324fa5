"""The hardware and software at hand. As a command, it prints the hardware as JSON."""

import json
import platform
import sys
from importlib import metadata
from typing import Any

from accelrepro.cores import usable_cores
from accelrepro.worker.accelerators import find_accelerator
from accelrepro.worker.accelerators.base import Accelerator
from accelrepro.worker.accelerators.cpu import Cpu
from accelrepro.worker.protocol import Unsupported

_PACKAGES = (
    "torch", "transformers", "tokenizers", "accelerate", "peft", "bitsandbytes", "flash-attn",
    "safetensors", "numpy", "pillow",
)  # fmt: skip


def hardware(accelerator: Accelerator) -> dict[str, Any]:
    return {
        "accelerator": accelerator.name,
        "device": accelerator.device_name(),
        "devices": accelerator.device_count(),
        "device_memory_mib": accelerator.memory_bytes() >> 20,
        "runtime": accelerator.runtime(),
        "cpu": Cpu().device_name(),
        "cores": usable_cores(),
        "memory_mib": Cpu().memory_bytes() >> 20,
        "system": f"{platform.system()} {platform.machine()}",
    }


def packages() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


if __name__ == "__main__":
    try:
        print(json.dumps(hardware(find_accelerator(sys.argv[1]))))
    except Unsupported as absent:
        sys.exit(str(absent))
