"""The tasks that a study can name."""

from accelrepro.plan.tasks import (
    check,
    classify,
    command,
    convert,
    evaluate,
    finetune,
    generate,
    perplexity,
    pretrain,
)

TASKS = {
    "pretrain": pretrain.TASK,
    "finetune": finetune.TASK,
    "classify": classify.TASK,
    "generate": generate.TASK,
    "evaluate": evaluate.TASK,
    "perplexity": perplexity.TASK,
    "convert": convert.TASK,
    "command": command.TASK,
    "check": check.TASK,
}
