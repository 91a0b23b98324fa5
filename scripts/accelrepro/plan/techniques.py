"""What `preset: fastest` may turn on, in the order in which it tries them.

A step counts for a task only if the task has its settings, and the combination is valid.
"""

from typing import Any

Step = dict[str, Any]

# These only leave out work, and tests hold them to the plain path's numbers. Each is too small for
# a short trial to see, so they are tried together.
SAVINGS: list[Step] = [
    {"packing": True},
    {"skip_unused_logits": True},
    {"share_prefixes": True},
    {"static_cache": True},
    {"fused_layers": True},
    {"fused_loss": True},
    {"cache_images": True},
    {"cache_features": True},
]

# Whether these pay depends on the device.
GAMBLES: list[Step] = [
    {"channels_last": True},
    {"precision": "bf16"},
    {"precision": "fp16"},
    {"reuse_memory": True},
    {"onednn": True},
    {"graphs": True},
    {"compile": True},
]

# Each list starts again from the study's own settings, and ends at a step that loses quality.
OTHER_ENGINES: list[list[Step]] = [
    [{"engine": "tensorrt-llm", "precision": "bf16"}],
    [
        {"engine": "llama.cpp", "precision": "fp16"},
        {"engine": "llama.cpp", "precision": "fp16", "quantization": "int8"},
        {"engine": "llama.cpp", "precision": "fp16", "quantization": "int4"},
    ],
    [
        {"engine": "onnxruntime"},
        {"engine": "onnxruntime", "quantization": "int8"},
        {"engine": "onnxruntime", "quantization": "int4"},
    ],
]

_STEPS = [*SAVINGS, *GAMBLES, *(step for steps in OTHER_ENGINES for step in steps)]
TUNABLE = {"batch_size", *(name for step in _STEPS for name in step)}
