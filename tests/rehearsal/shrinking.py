"""All that a rehearsal changes in a shipped study. These tables hold for every study alike."""

from accelrepro.api.registry import TASKS
from accelrepro.core import layout
from accelrepro.core.files import read_json
from accelrepro.plan.document import Document

# A larger number is lowered to these, wherever a study writes it.
MOST_ROWS = {"count": 48}
MOST_RANKS = {"nodes": 1, "processes": 2, "tensor_parallel": 2}  # one process writes any shards
MOST_WORK = {
    "batch_size": 2,
    "global_batch_size": 4,
    "max_length": 32,
    "prompt_length": 16,
    "max_new_tokens": 3,
    "prompt_count": 2,
    "image_size": 32,
}
# Set for each experiment whose task has the setting. Schedules keep their length, and end early.
EVERYWHERE = {
    "exit_step": 2,
    "eval_limit": 2,
    "quality_tokens": 16,
    "sample_tokens": 2,
    "allow_emulation": True,
}

VOCABULARY = 2048
_WIDTH = 64
_MOST_OF_A_MODEL = {
    "n_layer": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 64,
    "vocab_size": VOCABULARY,
    "embedding_size": 8,
    "hidden_sizes": 16,
    "widths": 8,
    "depths": 1,
}


def narrowed(config):
    """Return the changes to a config.json. Its context and its numbers of heads stay."""
    changes = {}
    for key, value in config.items():
        if most := _MOST_OF_A_MODEL.get(key):
            changes[key] = (
                [min(n, most) for n in value] if type(value) is list else min(value, most)
            )
        elif key in ("hidden_size", "n_embd"):
            pairs = 2 * (config.get("num_attention_heads") or config["n_head"])  # to be rotated
            changes[key] = _WIDTH // pairs * pairs
        elif key.endswith("_token_id") and type(value) is int and value >= VOCABULARY:
            changes[key] = VOCABULARY - (config["vocab_size"] - value)  # as far from the end
    return changes


def shipped(name):
    return Document.read(layout.STUDIES / f"{name}.yaml").content


def with_few_rows(study):
    """The settings stay whole. The stand-ins have few rows, so no published checksum holds."""

    def change(mapping):
        return {key: value for key, value in _capped(mapping, MOST_ROWS).items() if key != "sha256"}

    return study | {"experiments": _each_mapping(study["experiments"], change)}


def with_little_work(study):
    return study | {"experiments": {k: _shrunk(each) for k, each in study["experiments"].items()}}


def _shrunk(experiment):
    known = TASKS[experiment["task"]].settings.declared()
    most = MOST_WORK | (MOST_RANKS if "processes" in known else {})
    experiment = _each_mapping(experiment, lambda each: _narrow(_capped(each, most)))
    published = experiment.setdefault("scales", {}).setdefault("published", {})
    published |= {name: value for name, value in EVERYWHERE.items() if name in known}
    return experiment


def _capped(mapping, most):
    over = (key for key in most if type(mapping.get(key)) is int and mapping[key] > most[key])
    return mapping | {key: most[key] for key in over}


def _narrow(mapping):
    """A model on the Hub is narrow already; a shipped architecture is made so here."""
    if "architecture" not in mapping:
        return mapping
    config = read_json(layout.ARCHITECTURES / mapping["architecture"] / "config.json")
    changes = narrowed(config)
    if config.get("vocab_size", 0) % 2:  # `pad_vocabulary` still has something to add
        changes["vocab_size"] += 1
    return mapping | {"config": changes | mapping.get("config", {})}


def _each_mapping(node, change):
    if not isinstance(node, dict):
        return node
    return change({key: _each_mapping(value, change) for key, value in node.items()})
