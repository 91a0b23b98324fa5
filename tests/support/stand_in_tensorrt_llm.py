"""A stand-in for `tensorrt_llm`, which computes with transformers on a CPU.

The contract was read in NVIDIA/TensorRT-LLM, under tensorrt_llm/, in snapshots of the 1.2 line
(llmapi/llm.py at 7b437aa) and of 1.3 and later, not at the release tags:

- llmapi/llm.py, llmapi/llm_args.py, sampling_params.py: the arguments, and what is refused.
- executor/base_worker.py: `ignore_eos` drops the stop tokens too, and `max_tokens` is cut to fit.
- executor/result.py: a stream yields itself, and a stop token is dropped unless it is asked for.
- executor/ipc.py, executor/proxy.py: requests are pickled, and a worker's error comes wrapped.
- _torch/pyexecutor/: a logits processor's arguments, and the context logits. Its overlap scheduler
  is modelled as running one step ahead.
- _torch/model_config.py, _torch/attention_backend/interface.py: the type and the rotary base come
  from config.json, as transformers 4 reads it.
- _torch/models/modeling_auto.py, _torch/models/modeling_utils.py: the architectures.

Only the arguments that bear on the kit are here. Any other is refused.
"""

import asyncio
import json
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers

__version__ = "1.2.1"
MODEL_CLASS_MAPPING = {
    name: getattr(transformers, name) for name in ("LlamaForCausalLM", "Qwen2ForCausalLM")
}


def install(monkeypatch):
    """Return the list that every `LLM` will be added to."""
    for name in ("", ".llmapi", "._torch.models.modeling_utils"):
        monkeypatch.setitem(sys.modules, f"tensorrt_llm{name}", sys.modules[__name__])
    monkeypatch.setattr(LLM, "made", [])
    return LLM.made


@dataclass(kw_only=True)
class KvCacheConfig:
    enable_block_reuse: bool = True
    max_tokens: int | None = None
    free_gpu_memory_fraction: float = 0.9


@dataclass(kw_only=True)
class CudaGraphConfig:
    batch_sizes: list[int] | None = None
    max_batch_size: int = 0
    enable_padding: bool = False


@dataclass(kw_only=True)
class TorchLlmArgs:
    skip_tokenizer_init: bool = False
    tensor_parallel_size: int = 1
    max_batch_size: int = 2048
    max_input_len: int = 1024
    max_seq_len: int | None = None
    max_num_tokens: int = 8192
    kv_cache_config: KvCacheConfig | None = None
    cuda_graph_config: Any = None

    def __post_init__(self):
        self.cuda_graph_config = CudaGraphConfig(**self.cuda_graph_config or {})


@dataclass(kw_only=True)
class SamplingParams:
    end_id: int | None = None
    max_tokens: int = 32
    stop_token_ids: list[int] | None = None
    include_stop_str_in_output: bool = False
    logits_processor: Any = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    temperature: float | None = None
    return_context_logits: bool = False
    ignore_eos: bool = False
    detokenize: bool = True


class LLM:
    made = None

    def __init__(self, model, **kwargs):
        self.args, self.is_shut_down = TorchLlmArgs(**kwargs), False
        self.generation_config = json.loads(Path(model, "generation_config.json").read_text())
        try:
            self.model = self.load(model)
        except Exception as error:
            raise RuntimeError("Executor worker returned error") from error
        self.made.append(self)

    def load(self, folder):
        stored = json.loads(Path(folder, "config.json").read_text())
        stored.pop("rope_parameters", None)
        kind = MODEL_CLASS_MAPPING[stored["architectures"][0]]
        dtype = getattr(torch, stored.pop("torch_dtype", "bfloat16"))
        return kind.from_pretrained(folder, config=kind.config_class(**stored), dtype=dtype)

    def generate_async(self, inputs, sampling_params=None, lora_request=None, *, streaming=False):
        if sampling_params.end_id is None and self.args.skip_tokenizer_init:
            raise ValueError("tokenizer is required to reset end_id if it is None")
        if not isinstance(inputs, list) or not isinstance(inputs[0], int):
            raise TypeError(f"Invalid type of inputs: {type(inputs)}")
        if len(inputs) > self.args.max_num_tokens or len(inputs) >= self.args.max_seq_len:
            raise ValueError("The prompt is too long")
        return RequestOutput(self, inputs, pickle.loads(pickle.dumps(sampling_params)), streaming)

    def shutdown(self):
        self.is_shut_down = True


class RequestOutput:
    def __init__(self, llm, prompt, params, streaming):
        self.outputs, self.context_logits = [SimpleNamespace(token_ids=[])], None
        self._streaming, self._items = streaming, 0
        self._unsent = self._generate(llm, prompt, params)
        if streaming:
            asyncio.get_running_loop()  # the real one picks its kind of queue here

    def result(self):
        self.outputs[0].token_ids += self._unsent
        self._unsent = []
        return self

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not self._unsent:
            raise StopAsyncIteration
        await asyncio.sleep(0)
        self._items += 1
        count = (3 if self._items % 2 == 0 else 1) if self._streaming else len(self._unsent)
        self.outputs[0].token_ids += self._unsent[:count]
        del self._unsent[:count]
        return self

    @torch.inference_mode()
    def _generate(self, llm, prompt, params):
        stops = [] if params.ignore_eos else params.stop_token_ids or []
        generator, tokens = torch.Generator().manual_seed(params.seed or 42), []
        for _ in range(min(params.max_tokens, llm.args.max_seq_len - len(prompt))):
            logits = llm.model(torch.tensor([prompt + tokens])).logits[0].float()
            if params.return_context_logits and not tokens:
                self.context_logits = logits.clone()
            if params.logits_processor:
                params.logits_processor(0, logits[None, -1:], [prompt + tokens[:-1]], None, None)
            tokens.append(_choose(logits[-1:], params, generator))
            if tokens[-1] in stops:
                return tokens if params.include_stop_str_in_output else tokens[:-1]
            if tokens[-1] == params.end_id and not params.ignore_eos:
                return tokens
        if params.logits_processor:  # the step that was under way, whose token is thrown away
            params.logits_processor(0, logits[None, -1:], [prompt + tokens[:-1]], None, None)
        return tokens


def _choose(logits, params, generator):
    if params.top_k == 1 or (params.temperature, params.top_k, params.top_p) == (None,) * 3:
        return logits.argmax().item()
    logits = logits / (params.temperature or 1)
    if params.top_k:
        logits = transformers.TopKLogitsWarper(params.top_k)(None, logits)
    logits = transformers.TopPLogitsWarper(params.top_p or 1)(None, logits)
    return logits.softmax(-1).multinomial(1, generator=generator).item()
