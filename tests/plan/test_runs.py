"""A run's name changes when its measurement would, and only then."""

import os
import shutil

import pytest

from accelrepro import layout
from support.planning import names_of, plan_of
from support.tiny_models import DRAWINGS, QUESTIONS, SENTENCES, STORY


@pytest.fixture
def chain(project, gpt2):
    shutil.copy(SENTENCES, project.folder / "rows.txt")
    train = {"task": "pretrain", "model": gpt2, "data": "rows.txt"}
    return {
        # Before the experiment that it needs, as a study may have it.
        "read": {"task": "perplexity", "model": {"from": "train/fast"}, "data": STORY},
        "train": train | {"variants": {"plain": {}, "fast": {"packing": True}, "other": {}}},
    }


def changed(before, after):
    return {label for label in after if before.get(label) != after[label]}


def test_editing_a_variant_renames_it_and_what_depends_on_it(project, chain):
    project.study(**chain)
    before = names_of(project)
    chain["train"]["variants"]["fast"]["batch_size"] = 2
    project.study(**chain)
    assert changed(before, names_of(project)) == {"train/fast", "read/baseline"}


def test_what_does_not_change_a_measurement_renames_nothing(project, chain):
    project.study(**chain)
    before = names_of(project)
    chain["train"] |= {
        "title": "New",
        "tolerance": {"loss": 0.5},
        "precision": "FLOAT32",
        "seed": 0,
    }
    (project.folder / "moved").mkdir()
    (project.folder / "rows.txt").rename(project.folder / "moved" / "rows.txt")
    chain["train"]["data"] = "moved/rows.txt"
    project.study(title="Another", **chain)
    assert names_of(project, cache_dir="elsewhere", time_limit_s=5) == before


def test_more_repeats_keep_the_first(project, chain):
    project.study(**chain)
    once, thrice = (set(names_of(project, repeats=n).values()) for n in (1, 3))
    assert once < thrice and len(thrice) == 12


def test_data_edited_in_place_is_noticed_though_its_size_and_date_are_kept(project, chain):
    project.study(**chain)
    before, rows = names_of(project), project.folder / "rows.txt"
    dates = rows.stat()
    rows.write_bytes(rows.read_bytes().replace(b"the", b"teh", 1))
    os.utime(rows, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert changed(before, names_of(project)) == set(before)


def test_names_are_stable_across_releases(project):
    (project.folder / "q.csv").write_text("Two and two?,3,4,B\n")
    project.study(quiz={"task": "evaluate", "model": "org/model", "data": "q.csv", "batch_size": 2})
    assert names_of(project) == {"quiz/baseline": "baseline-r1-5d27e9c805"}


def test_only_brings_in_baselines_and_models(project, chain):
    project.study(**chain)
    assert list(names_of(project, only="read")) == ["train/plain", "train/fast", "read/baseline"]
    assert list(names_of(project, only=["train/oth*"])) == ["train/plain", "train/other"]


def test_extends_sweep_and_scales(project):
    (project.folder / "study.yaml").write_text(f"""
experiments:
  quiz:
    task: evaluate
    model: org/model
    data: {QUESTIONS}
    precision: BF16
    variants:
      8: {{batch_size: 8}}
      wide: {{extends: 8, attention: eager, batch_size: {{sweep: [16, 32]}}}}
      top: {{extends: wide-32, scoring: text}}
    scales:
      published: {{precision: fp16}}
""")
    for scale, precision, repeats in (("quick", "bf16", 1), ("published", "fp16", 3)):
        variants = plan_of(project, scale=scale).studies[0].experiments[0].variants
        assert [variant.name for variant in variants] == ["8", "wide-16", "wide-32", "top"]
        top = {"precision": precision, "attention": "eager", "batch_size": 32, "scoring": "text"}
        assert top.items() <= variants[-1].settings.items()
        assert len(variants[-1].runs) == repeats


def test_a_name_stays_inside_the_results_folder(project):
    quiz = {"task": "evaluate", "model": "org/model", "data": QUESTIONS}
    project.study(**{"..": quiz | {"variants": {"$(rm x) {y}": {}, "快": {}}}})
    homes = [run.home.parts for run in plan_of(project, machine="../..").runs.values()]
    assert [parts[:4] for parts in homes] == [("results", "unnamed", "study", "unnamed")] * 2
    assert [parts[4].split("-r1-")[0] for parts in homes] == ["rm-x-y", "快"]


def test_a_location_takes_the_place_of_the_hub(project, gpt2):
    project.study(quiz={"task": "evaluate", "model": "org/model", "data": QUESTIONS})
    assert not plan_of(project, locations={"org/model": str(gpt2)}).downloads()
    assert [each.hub for each in plan_of(project).downloads().values()] == ["org/model"]


@pytest.mark.parametrize(
    ("devices", "skipped"),
    [
        (2, set()),
        (1, {"two-processes", "batch-92", "batch-96", "batch-96-bf16", "two-devices"}),
    ],
)
def test_a_shipped_study_skips_what_needs_more_devices(project, devices, skipped):
    options = {"studies": "asc25-selection", "scale": "published", "accelerator": "cuda"}
    runs = plan_of(project, devices, **options).runs.values()
    assert {run.identity["variant"] for run in runs if run.skip_reason} == skipped


def test_moving_an_image_to_another_class_renames_the_run(project):
    shutil.copytree(DRAWINGS / "train", project.folder / "photos")
    project.study(look={"task": "classify", "model": "org/model", "data": "photos"})
    before = names_of(project)
    (project.folder / "photos" / "zebra").rename(project.folder / "photos" / "zorilla")
    assert changed(before, names_of(project)) == {"look/baseline"}


@pytest.mark.parametrize("scale", ["quick", "published"])
def test_every_shipped_study_plans(project, scale):
    shipped = sorted(path.stem for path in layout.STUDIES.glob("*.yaml"))
    assert [
        study.name for study in plan_of(project, studies=shipped, scale=scale).studies
    ] == shipped
