"""The tasks that a study can name."""

from accelrepro.plan.tasks import evaluate, perplexity, pretrain

TASKS = {
    "pretrain": pretrain.TASK,
    "evaluate": evaluate.TASK,
    "perplexity": perplexity.TASK,
}
