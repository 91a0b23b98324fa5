"""The settings that divide a training run among processes."""

import math
from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field, PositiveInt, model_validator

from accelrepro.plan.tasks.base import Settings


class DataParallelSettings(Settings):
    processes: PositiveInt = Field(
        1,
        description="On each node, one a device. Unless set: enough for one replica of the model",
    )
    nodes: PositiveInt = Field(1, description="Machines of a SLURM cluster that share the run")
    strategy: Literal["ddp", "zero1", "zero2", "zero3", "fsdp"] = Field(
        "ddp",
        description="How replicas share the training state: each keeps all, DeepSpeed's ZeRO "
        "stages, or FSDP2",
    )
    cpu_offload: bool = Field(
        False,
        description="Keep the optimiser in the host's memory; with `zero3` and `fsdp`, the "
        "weights too",
    )

    @model_validator(mode="after")
    def _something_to_offload(self) -> "DataParallelSettings":
        if self.cpu_offload and self.strategy == "ddp":
            raise ValueError("`cpu_offload` needs `strategy` zero1, zero2, zero3 or fsdp.")
        return self

    def replicas(self) -> int:
        return self.processes * self.nodes


class ModelParallelSettings(DataParallelSettings):
    tensor_parallel: PositiveInt = Field(1, description="Processes that share each layer")
    sequence_parallel: bool = Field(
        True, description="With `tensor_parallel`: also share the sequence, between the layers"
    )
    pipeline_parallel: PositiveInt = Field(1, description="Stages, each with some of the layers")

    @model_validator(mode="before")
    @classmethod
    def _enough_processes(cls, values: Any) -> Any:
        sizes = [values.get(name, 1) for name in ("tensor_parallel", "pipeline_parallel", "nodes")]
        # What is no size at all is left for its own field to refuse.
        if "processes" in values or not all(str(size).isdecimal() and int(size) for size in sizes):
            return values
        tensor, pipeline, nodes = map(int, sizes)
        return values | {"processes": math.lcm(tensor * pipeline, nodes) // nodes}

    @model_validator(mode="after")
    def _processes_divide(self) -> "ModelParallelSettings":
        world, one_replica = self.processes * self.nodes, self._one_replica()
        if world % one_replica:
            raise ValueError(
                f"`processes` × `nodes` is {world}, which is no multiple of `tensor_parallel` × "
                f"`pipeline_parallel`: {one_replica}."
            )
        if one_replica > 1 and self.strategy.startswith("zero"):
            raise ValueError(
                "`tensor_parallel` and `pipeline_parallel` go with `strategy` ddp or fsdp."
            )
        return self

    def replicas(self) -> int:
        return max(super().replicas() // self._one_replica(), 1)

    def unused(self) -> Collection[str]:
        return [*super().unused(), *([] if self.tensor_parallel > 1 else ["sequence_parallel"])]

    def _one_replica(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel
