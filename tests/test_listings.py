"""A task or an engine is listed everywhere that it must be."""

from typing import get_args

from accelrepro import layout
from accelrepro.plan import metrics
from accelrepro.plan.tasks import TASKS
from accelrepro.plan.tasks.inference import InferenceSettings
from accelrepro.plan.techniques import OTHER_ENGINES
from accelrepro.report.outcomes import OUTCOMES
from accelrepro.worker.engines import ENGINES, engine_class


def test_each_task_lists_metrics_that_the_worker_knows():
    assert metrics.OF_TASK.keys() == TASKS.keys() - {"command"}
    worker = "".join(file.read_text() for file in (layout.PACKAGE / "worker").rglob("*.py"))
    named_elsewhere = {"images_per_s", "scaling_efficiency", *metrics.OF_A_CLASS}
    for task, names in metrics.OF_TASK.items():
        assert TASKS[task].throughput in names
        assert [name for name in set(names) - named_elsewhere if f'"{name}"' not in worker] == []


def test_each_metric_has_a_name_that_tells_its_kind():
    names = {name for names in metrics.OF_TASK.values() for name in names}
    assert [name for name in names if not metrics.kind_of(name, otherwise=None)] == []


def test_each_task_has_its_sentence_in_the_report():
    assert OUTCOMES.keys() == TASKS.keys() - {"check"}


def test_each_engine_is_whole_and_can_be_chosen():
    assert set(get_args(InferenceSettings.model_fields["engine"].annotation)) == ENGINES.keys()
    assert {steps[0]["engine"] for steps in OTHER_ENGINES} == ENGINES.keys() - {"pytorch"}
    assert [each for name in ENGINES for each in engine_class(name).__abstractmethods__] == []


def test_each_outside_engine_gets_a_converted_model():
    """Or it would read the source's files, without the run's adapter or random weights."""
    assert [name for name, listed in ENGINES.items() if not listed.format] == ["pytorch"]
