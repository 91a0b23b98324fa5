"""What the kit's loop saves in a checkpoint: all that an update changes, and no frozen weight."""

from pathlib import Path
from typing import Any

import torch

from accelrepro.files import replacing
from accelrepro.worker.job import Job


class TrainingState:
    def __init__(self, job: Job, model: torch.nn.Module, **parts: Any) -> None:
        self._job, self._parts = job, parts
        self._model = model

    def save(self, folder: Path) -> None:
        if self._job.rank == 0:
            parts = {name: part.state_dict() for name, part in self._parts.items()}
            _save(folder / "state.pt", {"tensors": self._tensors(), **parts})
        random = {"cpu": torch.get_rng_state()}
        if self._job.device.type != "cpu":
            random["device"] = torch.get_device_module(self._job.device).get_rng_state()
        _save(folder / f"random-{self._job.rank}.pt", random)

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        state = torch.load(folder / "state.pt", map_location="cpu", weights_only=True)
        for name, tensor in self._tensors().items():
            tensor.copy_(state["tensors"][name])
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        random = torch.load(folder / f"random-{self._job.rank}.pt", weights_only=True)
        torch.set_rng_state(random["cpu"])
        if "device" in random:
            torch.get_device_module(self._job.device).set_rng_state(random["device"])

    def _tensors(self) -> dict[str, torch.Tensor]:
        trained = {
            name: each for name, each in self._model.named_parameters() if each.requires_grad
        }
        return {**trained, **dict(self._model.named_buffers())}


def _save(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save(state, file)
