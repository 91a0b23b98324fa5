"""How long does the workflow itself take over a study of 1,000 runs?

    python benchmarks/workflow_scale.py [--shapes sweep 200x5] [--folder KEEP_HERE]

The 1,000 runs are never made. Four real ones are, on a tiny random model and the sample data, and
their records are copied into the places of the 1,000. So only the workflow's own time is measured,
and the figures in the report that it leaves mean nothing.

Planning is `snakemake -n reports/summary.pdf` with every run still to do. The report is
`snakemake --cores 8 reports/summary.pdf` with every record present, and so plans again.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import yaml

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT / "studies" / "sample"
PDF = "reports/summary.pdf"


class Shape(NamedTuple):
    experiments: int
    variants: int
    tasks: tuple[str, ...] = ("pretrain",)  # taken in turn; training has the most charts
    repeats: int = 1
    is_chain: bool = False  # each experiment starts from the model of the one before


SHAPES = {
    "sweep": Shape(1, 1000),
    "sweep-evaluate": Shape(1, 1000, ("evaluate",)),
    "40x25": Shape(40, 25),
    "200x5": Shape(200, 5),
    "500x2": Shape(500, 2),
    "chain": Shape(1000, 1, is_chain=True),
    "repeats": Shape(42, 8, ("pretrain", "evaluate"), repeats=3),
}


def measure(folder: Path, shape: Shape = SHAPES["200x5"]) -> dict[str, float]:
    """Return the wall times `planning_s` and `report_s`."""
    return {name: spent.wall_s for name, spent in _time_both(folder.resolve(), shape).items()}


class _Spent(NamedTuple):
    wall_s: float
    cpu_s: float


def _time_both(folder: Path, shape: Shape) -> dict[str, _Spent]:
    real, large = _real_runs(folder), folder / "large"
    shutil.rmtree(large, ignore_errors=True)
    _write_study(large, shape, folder / "model")
    planning = _snakemake(large, "-n", PDF)
    _copy_records(real, large)
    report = _snakemake(large, "--cores", "8", PDF)

    rows = json.loads((large / "reports/summary.json").read_bytes())["rows"]
    whole = [row for row in rows if row["status"] == "ok" and len(row["times_s"]) == shape.repeats]
    if len(whole) != shape.experiments * shape.variants or not (large / PDF).exists():
        raise SystemExit(f"The report in {large} is incomplete: it has {len(whole)} whole rows.")
    return {"planning_s": planning, "report_s": report}


def _real_runs(folder: Path) -> dict[str, list[Path]]:
    """Return the folders of two real runs of each task. A second call reuses them."""
    real, tasks = folder / "real", ("pretrain", "evaluate")
    if not (real / "reports/summary.json").exists():
        _save_model(folder / "model")
        _write_study(real, Shape(2, 2, tasks), folder / "model")
        _snakemake(real, "--cores", "8", "reports/summary.json", "--config", "strict=true")
    runs = json.loads((real / "results/plan.json").read_bytes())["runs"].values()
    return {task: [_folder_of(real, run) for run in runs if run["task"] == task] for task in tasks}


def _save_model(folder: Path) -> None:
    import tokenizers
    import transformers

    bpe = tokenizers.ByteLevelBPETokenizer()
    lines = (SAMPLE / "sentences.txt").read_text().splitlines()
    lines += [f"Answer: {letter}" for letter in "ABCD"] * 50  # so that each letter is one token
    bpe.train_from_iterator(lines, vocab_size=600, special_tokens=["<end>"], show_progress=False)
    tokenizer = tokenizers.Tokenizer.from_str(bpe.to_str())
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")
    fast.save_pretrained(folder)
    shape = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 600}
    config = transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0)
    transformers.set_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def _write_study(folder: Path, shape: Shape, model: Path) -> None:
    settings: dict[str, dict[str, Any]] = {
        # The report keeps 200 points of a curve, so a longer run would cost it little more.
        "pretrain": {"data": str(SAMPLE / "sentences.txt"), "steps": 200, "eval_every": 20},
        "evaluate": {"data": str(SAMPLE / "questions.csv")},
    }
    experiments = {}
    for number in range(shape.experiments):
        task = shape.tasks[number % len(shape.tasks)]
        follows = shape.is_chain and number > 0
        experiments[f"e{number}"] = {
            "task": task,
            "model": {"from": f"e{number - 1}/batch-4"} if follows else str(model),
            **settings[task],
            "variants": {"batch": {"batch_size": {"sweep": list(range(4, 4 + shape.variants))}}},
        }
    config = {"studies": ["study.yaml"], "accelerator": "cpu", "repeats": shape.repeats}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (("study", {"experiments": experiments}), ("config", config)):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))


def _copy_records(real: dict[str, list[Path]], large: Path) -> None:
    (draft,) = large.glob(".accelrepro/plans/*.json")  # the dry run's
    finished_at: dict[str, str] = {}
    for number, (key, run) in enumerate(json.loads(draft.read_bytes())["runs"].items()):
        sources = real[run["task"]]
        source, target = sources[number % len(sources)], _folder_of(large, run)
        target.mkdir(parents=True)
        for file in source.glob("*.jsonl"):
            shutil.copy(file, target)
        record = json.loads((source / "result.json").read_bytes())
        record["spec"] = run["identity"] | {"settings": run["settings"]}
        # Or the workflow would see that its model has been made again since, and run it.
        record["upstream"] = [finished_at[maker]] if (maker := run["model"]["made_by"]) else []
        finished_at[key] = record["finished_at"]
        (target / "result.json").write_text(json.dumps(record, indent=1))


def _folder_of(project: Path, run: dict[str, Any]) -> Path:
    return project.joinpath(run["home"], f"attempt-{run['attempt']}")


def _snakemake(folder: Path, *arguments: str) -> _Spent:
    def cpu_s() -> float:
        return os.times().children_user + os.times().children_system

    command = [sys.executable, "-m", "snakemake", "-s", str(ROOT / "Snakefile"), *arguments]
    # On a busy machine, the real runs' threads would spin while they wait for each other.
    environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
    started, cpu_before = time.perf_counter(), cpu_s()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"Snakemake failed in {folder}:\n{(done.stdout + done.stderr)[-3000:]}")
    return _Spent(time.perf_counter() - started, cpu_s() - cpu_before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--folder", type=Path, help="keeps the last report, under large/")
    options = parser.parse_args()
    print("| Shape | Runs | Planning, s | CPU, s | Report, s | CPU, s |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.shapes:
            shape = SHAPES[name]
            spent = _time_both(Path(options.folder or scratch).resolve(), shape)
            runs = shape.experiments * shape.variants * shape.repeats
            seconds = " | ".join(f"{each:.1f}" for both in spent.values() for each in both)
            print(f"| {name} | {runs:,} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
