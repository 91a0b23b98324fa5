"""One of two ranks that train a step with DeepSpeed and with FSDP2, and save as those do."""

import os
import sys
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
)
from torch.distributed.fsdp import fully_shard

from accelrepro.worker.checkpoints.unpickling import only_allowed_types

TOKENS = torch.arange(16).view(2, 8)


def with_zero(model, stage, folder):
    model.model.layers[0].mlp.requires_grad_(False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [{"params": [each for each in trained if each.ndim == ndim]} for ndim in (1, 2)]
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "zero_optimization": {"stage": stage, "sub_group_size": 3000, "reduce_bucket_size": 10**4},
        "bf16": {"enabled": stage == 2},
    }
    optimizer = torch.optim.AdamW(groups, lr=0.1)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.save_checkpoint(folder)  # an earlier step, which is not the one to convert
    engine.backward(engine(TOKENS, labels=TOKENS).loss)
    engine.step()
    engine.save_checkpoint(folder)
    with only_allowed_types():
        assert engine.load_checkpoint(folder)[0]
    if dist.get_rank() == 0:
        gathered = get_fp32_state_dict_from_zero_checkpoint(folder) if stage else {}
        # At stage 1, DeepSpeed's script leaves out the frozen weights.
        expected = (model.state_dict() if stage < 2 else {}) | gathered
        torch.save(expected, folder.with_suffix(".pt"))


def with_fsdp(model, folder):
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"app": {"model": weights, "optim": moments, "step": 1}}, checkpoint_id=folder)
    whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    if dist.get_rank() == 0:
        torch.save(whole, folder.with_suffix(".pt"))


if __name__ == "__main__":
    root, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # a minute of compiling
    dist.init_process_group("gloo", (root / "store").as_uri(), rank=rank, world_size=2)
    load = transformers.AutoModelForCausalLM.from_pretrained
    with_fsdp(load(root / "start"), root / "fsdp")
    for stage in range(4):
        with_zero(load(root / "start"), stage, root / f"zero{stage}")
    dist.barrier()
    dist.destroy_process_group()
