"""What goes wrong in a run is a row; what is wrong in the user's files is one message."""

import json
import os
import resource
import signal
from functools import partial

import psutil
import pytest

from support import tiny_models
from support.project import JSON, PDF
from support.tiny_models import QUESTIONS, SENTENCES, STORY


def quiz(model, **keys):
    return {"task": "evaluate", "model": model, "data": {"path": QUESTIONS, "limit": 4}} | keys


def worker_of(snakemake):
    children = psutil.Process(snakemake.pid).children(recursive=True)
    return next(child for child in children if "accelrepro.worker" in child.cmdline())


@pytest.fixture
def long_training(project, gpt2):
    project.configure(checkpoint_every_s=0.2)
    project.study(train={"task": "pretrain", "model": gpt2, "data": SENTENCES, "steps": 250})
    # As at a terminal: a shell starts background jobs, such as this test run, deaf to Ctrl-C.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = project.start(JSON, start_new_session=True, preexec_fn=listen)
    project.wait_for("results/**/checkpoints/*/progress.json", process)
    yield process
    process.kill()
    process.wait()


def test_the_middle_variant_runs_out_of_memory(project, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (12 << 30, 12 << 30))

    model = tiny_models.save(tmp_path / "wordy", "gpt2", vocab_size=300_000, hidden_size=4)
    sizes = {"small": {"batch_size": 1}, "huge": {"batch_size": 576}, "last": {"batch_size": 2}}
    train = {"task": "pretrain", "model": model, "data": SENTENCES, "steps": 1, "held_out": 0.002}
    read = {"task": "perplexity", "model": {"from": "train/huge"}, "data": STORY}
    project.study(train=train | {"variants": sizes}, read=read)
    output = project.run(PDF, preexec_fn=limit_memory)

    statuses = [row["status"] for row in project.rows.values()]
    assert statuses == ["ok", "out_of_memory", "ok", "skipped"]
    assert project.rows["train/huge"]["speedup"]["value"] is None
    assert "train/huge: out of memory" in output and (project.folder / PDF).exists()
    records = project.records
    assert (
        "train/huge"
        in project.run(PDF, "--config", "strict=true", succeeds=False).split("`strict`")[1]
    )
    assert project.records == records


def test_a_crash_is_a_row_and_the_next_call_resumes_it(project, long_training):
    worker_of(long_training).kill()
    output, _ = long_training.communicate()
    assert long_training.returncode == 0 and "SIGKILL" in output
    assert project.rows["train/baseline"]["status"] == "failed"

    crashed = project.records
    project.run(JSON)
    record = project.record("train/baseline")
    assert record["metrics"]["steps"] == 250 and record["observed"]["resumed_at_step"] > 0
    assert crashed.items() < project.records.items()


def test_after_ctrl_c_the_same_command_carries_on(project, long_training):
    os.killpg(long_training.pid, signal.SIGINT)
    output, _ = long_training.communicate()
    assert long_training.returncode != 0 and "Traceback" not in output and not project.records
    (progress,) = project.folder.glob("results/**/progress.json")
    before = json.loads(progress.read_text())

    project.run(JSON)
    record = project.record("train/baseline")
    assert record["observed"]["resumed_at_step"] == len(before["history"]) - 1
    assert record["metrics"]["time_s"] > before["stopwatches"][0]["seconds"]["work"] > 0


def test_a_run_orphaned_by_kill_9_is_awaited_and_not_repeated(project, long_training):
    worker = worker_of(long_training)
    worker.suspend()
    assert "already running" in project.run(JSON, succeeds=False)
    long_training.kill()
    long_training.wait()
    second = project.start(JSON)
    try:
        assert any("waiting for a run" in line for line in second.stdout)
    finally:
        worker.resume()
    output, _ = second.communicate()
    assert second.returncode == 0 and "run 1 of 1" not in output
    assert len(project.records) == 1 and project.rows["train/baseline"]["status"] == "ok"


def test_a_run_past_the_time_limit_is_a_row(project, qwen2):
    project.study(quiz=quiz(qwen2))
    project.run(JSON, "--config", "time_limit_s=0.01")
    assert project.rows["quiz/baseline"]["status"] == "timed_out"


def test_bad_data_anywhere_stops_the_workflow_before_any_run(project, qwen2):
    (project.folder / "bad.csv").write_text("Question,A,B,Answer\nOne?,x,y,A\nTwo?,x,y,Z\n")
    project.study(good=quiz(qwen2), bad=quiz(qwen2, data="bad.csv"))
    output = project.run(PDF, succeeds=False)
    assert "error: bad.csv, line 3" in output and "CalledProcessError" not in output
    assert not list(project.folder.glob("results/**/spec.json"))


def test_a_mistake_in_the_study_is_one_message(project, qwen2):
    project.study(quiz=quiz(qwen2, batchsize=2))
    last_line = project.run(PDF, succeeds=False).splitlines()[-1]
    assert (
        last_line.startswith("accelrepro: error: study.yaml, line") and "'batch_size'" in last_line
    )


def test_a_missing_accelerator_is_an_error_that_says_what_is_there(project, qwen2):
    project.study(quiz=quiz(qwen2))
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    output = project.run(PDF, "--config", "accelerator=cuda", succeeds=False)
    assert "There is no cuda device here. Found: cpu" in output
