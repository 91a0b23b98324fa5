"""The accelerators, in the order that `auto` prefers them. Importing this imports no torch."""

from accelrepro.worker.accelerators.base import Accelerator, Survey
from accelrepro.worker.accelerators.cpu import Cpu
from accelrepro.worker.accelerators.cuda import Cuda
from accelrepro.worker.accelerators.dcu import Dcu
from accelrepro.worker.accelerators.gcu import Gcu
from accelrepro.worker.accelerators.mps import Mps
from accelrepro.worker.accelerators.npu import Npu
from accelrepro.worker.accelerators.rocm import Rocm
from accelrepro.worker.accelerators.software import load
from accelrepro.worker.accelerators.xpu import Xpu
from accelrepro.worker.protocol import Unsupported

ACCELERATORS: list[Accelerator] = [Cuda(), Rocm(), Dcu(), Xpu(), Npu(), Gcu(), Mps(), Cpu()]


def by_name(name: str) -> Accelerator:
    for accelerator in ACCELERATORS:
        if accelerator.name == name:
            return accelerator
    names = ", ".join(each.name for each in ACCELERATORS)
    raise Unsupported(f"There is no accelerator called '{name}'. Choose from {names}.")


def seen_without_torch() -> Accelerator:
    """Return the first whose cards are plainly on this host, or else the CPU."""
    return next(each for each in ACCELERATORS if each.is_plainly_here())


def find_accelerator(name: str) -> Accelerator:
    """Return one that torch can use, or say what there is instead, and why."""
    load("torch")
    if name == "auto":
        return _best()
    wanted = by_name(name)
    if (survey := wanted.survey()).devices:
        return wanted
    present = [each for each in ACCELERATORS if each is not wanted and each.survey().devices]
    found = ", ".join(f"{each.name} ({each.device_name()})" for each in present)
    raise Unsupported(f"There is no {name} device here. Found: {found}. {survey.obstacle}")


def _best() -> Accelerator:
    passed_over: dict[Accelerator, Survey] = {}
    for accelerator in ACCELERATORS:
        if (survey := accelerator.survey()).devices:
            break
        passed_over[accelerator] = survey
    if isinstance(accelerator, Cpu):
        for card, survey in passed_over.items():
            if card.is_plainly_here():
                raise Unsupported(
                    f"This machine has {card.title} hardware that torch cannot use. "
                    f"{survey.obstacle} To run on the processor, set `accelerator=cpu`."
                )
    return accelerator
