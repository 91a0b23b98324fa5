"""Fits a logistic regression to made-up rows. It knows nothing of accelrepro but where to write."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

ROWS, HELD_OUT, FEATURES, EPOCHS = 40_000, 2_000, 32, 3


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--metrics", type=Path, required=True)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    rows = random.normal(size=(ROWS + HELD_OUT, FEATURES))
    truth = random.normal(size=FEATURES) / 2
    labels = random.random(len(rows)) < 1 / (1 + np.exp(-rows @ truth))
    weights = np.zeros(FEATURES)

    with options.metrics.open("w") as metrics:

        def report(**figures: float) -> None:
            logits = rows[ROWS:] @ weights
            losses = np.logaddexp(0, logits) - labels[ROWS:] * logits
            # A list, one loss a row, lets the verdict pair the variants row by row.
            print(json.dumps({"held_out_loss": losses.tolist(), **figures}), file=metrics)

        report(epoch=0)
        for epoch in range(1, EPOCHS + 1):
            started = time.perf_counter()
            for first in range(0, ROWS, options.batch_size):
                batch = slice(first, min(first + options.batch_size, ROWS))
                errors = 1 / (1 + np.exp(-rows[batch] @ weights)) - labels[batch]
                weights -= options.learning_rate * errors @ rows[batch] / len(errors)
            report(epoch=epoch, rows_per_s=ROWS / (time.perf_counter() - started))


if __name__ == "__main__":
    main()
