"""Peak memory of one long training row with a large vocabulary: the chunked loss and the plain."""

import json
from collections.abc import Iterator

from races.runner import SMOLLM, Race, Runner
from races.training import against_their_loss, memory_of

_TOKENS, _WORDS = 1024, 150_000
# Otherwise glibc keeps hundreds of MiB of freed tensors, and they count as resident.
_RETURNING = {"GLIBC_TUNABLES": f"glibc.malloc.mmap_threshold={2**20}"}
_CONDITIONS = {  # for both sides
    "": (False, {}),
    ", activation checkpointing": (True, {}),
    ", activation checkpointing, freed memory returned": (True, _RETURNING),
}


def race(runner: Runner) -> Iterator[Race]:
    # Any answer that is longer than a row will do, as it is cut to one.
    lines = (runner.data / "text/sentences.txt").read_text().splitlines()
    chats = [{"instruction": "Go on.", "output": " ".join(lines[n::4][:200])} for n in range(4)]
    (file := runner.folder / "long-chats.json").write_text(json.dumps(chats))
    model = {
        "name": runner.model(*SMOLLM),
        "random_weights": True,
        "config": {"vocab_size": _WORDS},
    }
    experiment = {"task": "finetune", "model": model, "data": str(file), "max_length": _TOKENS}
    experiment |= {"precision": runner.precision, "batch_size": 1, "steps": 1, "warmup_ratio": 0}
    experiment["sample_prompts"] = []
    experiment["variants"] = {"plain": {}, "chunked": {"chunked_loss": True}}
    for name, (checkpointing, variables) in _CONDITIONS.items():
        settings = experiment | {"activation_checkpointing": checkpointing}
        runs = runner.run_kit("memory", settings, variables=variables)
        plain, chunked = runs["plain"], runs["chunked"]
        if chunked.row["work"]["tokens"] != _TOKENS:
            raise SystemExit(f"The row has {chunked.row['work']['tokens']} tokens.")
        work = f"Peak memory of LoRA on {_TOKENS:,} tokens, {_WORDS:,} words"
        yield Race(
            work + name,
            "The plain loss",
            f"{memory_of(plain):,.0f} MiB",
            f"{memory_of(chunked):,.0f} MiB",
            memory_of(plain) / memory_of(chunked),
            against_their_loss(chunked, plain.record["samples"]["loss_sums"]),
        )
