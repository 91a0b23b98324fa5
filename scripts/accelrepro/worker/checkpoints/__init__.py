"""Reads and writes checkpoints a tensor at a time, under Hugging Face's names."""

from accelrepro.worker.checkpoints.comparison import compare, largest_error
from accelrepro.worker.checkpoints.huggingface import write_hf
from accelrepro.worker.checkpoints.megatron_reader import megatron_config
from accelrepro.worker.checkpoints.megatron_writer import write_megatron
from accelrepro.worker.checkpoints.readers import open_weights

__all__ = [
    "compare",
    "largest_error",
    "megatron_config",
    "open_weights",
    "write_hf",
    "write_megatron",
]
