"""`pretrain`: causal language-model training on tokenised documents."""

from accelrepro.worker import models
from accelrepro.worker.job import Job, Result
from accelrepro.worker.training.language import NextToken, train_next_token


def run(job: Job) -> Result:
    with job.stopwatch.phase("loading"):
        model = models.load_model(job, default_weights="fp32", to_train=True)
        max_length = models.length_within_context(model, job.settings.max_length, "max_length")
        objective = NextToken(job, model, max_length)
    result = train_next_token(job, objective)
    if job.rank == 0:
        with job.stopwatch.phase("saving"):
            models.save(model, models.load_tokenizer(job), job.output / "model")
    return result
