"""Which machine the runs belong to: asked of the worker once, then kept under results/."""

import json
import os
import re
import socket
import subprocess
import sys

from pydantic import BaseModel

from accelrepro import layout
from accelrepro.errors import UserError
from accelrepro.files import read_json, write_json
from accelrepro.plan.config import Config


class Machine(BaseModel):
    label: str
    accelerator: str
    devices: int
    seen_from: str  # the host and its visible devices, when `devices` was counted


def kept_machine(config: Config) -> Machine:
    """Return the machine that this folder's results were made on, or else the present one."""
    kept = _kept()
    machine = kept.get(config.accelerator) or next(
        (each for each in kept.values() if each.accelerator == config.accelerator), None
    )
    return machine or _keep(config, _probe(config.accelerator))


def recount_devices(config: Config, machine: Machine) -> Machine:
    """Return the machine as it is now, asking the worker again only if it may have changed."""
    if machine.seen_from == _viewpoint():
        return machine
    try:
        present = _probe(machine.accelerator)
    except UserError as error:
        raise UserError(
            f"{error} The results here were made on {machine.label}, and some runs are still to "
            "do. To build the report without trying crashed runs again, set `retry: []`."
        ) from None
    return _keep(config, present.model_copy(update={"label": machine.label}))


def _kept() -> dict[str, Machine]:
    stored = read_json(layout.MACHINES)["by_accelerator"] if layout.MACHINES.exists() else {}
    return {asked: Machine(**machine) for asked, machine in stored.items()}


def _keep(config: Config, machine: Machine) -> Machine:
    machines = {**_kept(), config.accelerator: machine}
    stored = {asked: each.model_dump() for asked, each in machines.items()}
    write_json(layout.MACHINES, {"format_version": 1, "by_accelerator": stored})
    return machine


def _viewpoint() -> str:
    visible = sorted(f"{k}={v}" for k, v in os.environ.items() if k.endswith("_VISIBLE_DEVICES"))
    return " ".join([socket.gethostname(), *visible])


def _probe(accelerator: str) -> Machine:
    probe = subprocess.run(
        [sys.executable, "-m", "accelrepro.worker.describe", accelerator],
        env=os.environ | layout.python_environment(),
        capture_output=True,
        text=True,
    )
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        raise UserError(f"accelerator '{accelerator}' cannot be used: {cause}")
    hardware = json.loads(probe.stdout.splitlines()[-1])
    name = re.sub(r"\((R|TM)\)|@.*|\bProcessor\b|\bCPU\b", "", hardware["device"])
    return Machine(
        label=layout.slug(name).lower(),
        accelerator=hardware["accelerator"],
        devices=hardware["devices"],
        seen_from=_viewpoint(),
    )
