"""`accelrepro wheels --freeze`: only what a machine lacks, from an index of made-up packages."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from accelrepro import cli
from accelrepro.core.errors import UserError
from accelrepro.wheels import command, shrinking
from accelrepro.wheels import install as installer
from accelrepro.wheels.fetching import WheelPlatform
from accelrepro.wheels.resolving import fetch_missing
from offline.test_wheels import HERE, imports, install, make_pip_wheel, make_wheel, only_from

KIT_NEEDS = ["bitsandbytes", "jieba", "numpy>=1", "peft", "pulp", "tokens>=2", "torch"]
LOCK = "bitsandbytes==1\njieba==1\nnumpy==2\npeft==1\npulp==1\ntokens==2\ntorch==9\ntorchao==1\n"
MACHINE = {"torch": "2.11.0+cu130", "numpy": "1.5+vendor", "tokens": "1", "peft": "0.5"}
SOLVER = "pulp/solverdir/cbc/linux/i64/cbc"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("missing")
    index = root / "index"
    for name in ("bitsandbytes", "jieba", "peft", "more", "torchao"):
        make_wheel(index, name)
    record = {"pulp-1.dist-info/RECORD": f"pulp/__init__.py,,\n{SOLVER},,\n"}
    make_wheel(index, "pulp", files={SOLVER: "a program", **record})
    for version in "12":
        make_wheel(index, "numpy", version)
        make_wheel(index, "tokens", version)
        make_wheel(index, "hub", version, ["more; extra == 'fast'"])
        make_wheel(index, "models", version, [f"hub=={version}", "splitter", "torch"])
        make_wheel(index, "splitter", version, ["hub<2"] if version == "1" else [])
    make_pip_wheel(index)
    (root / "cuda.in").write_text("bitsandbytes\njieba\nnumpy\npeft\ntokens>=2\ntorchao\n")
    for name in ("host", "cuda"):
        (root / f"{name}.lock.txt").write_text(LOCK)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in only_from(index).items():
            patch.setenv(name, value)
        patch.setattr(command, "kit_wheel", lambda into: make_wheel(into, "kit", needs=KIT_NEEDS))
        patch.setattr(command, "_ENVS", root)
        patch.setattr(shrinking, "_LARGE_BYTES", 0)
        yield index


@pytest.mark.parametrize(
    ("wanted", "machine", "include", "carried"),
    [
        ("models", "models-1 hub-1 splitter-1", "", ""),
        ("models>=2", "models-1 hub-2 splitter-2", "", "models-2"),
        ("hub<3", "hub-3", "", "hub-2"),
        ("hub[fast]", "hub-1", "", "more-1"),
        # The hub fits the kit, but not the wheel that is carried.
        ("hub models", "hub-1", "", "hub-2 models-2 splitter-2"),
        # The machine's splitter fits the wheel that is carried, but cannot use the new hub.
        ("models", "models-1 hub-1 splitter-1", "models", "hub-2 models-2 splitter-2"),
    ],
)
def test_only_what_is_absent_or_does_not_fit_is_carried(
    index, tmp_path, wanted, machine, include, carried
):
    freeze = {each[:-2]: Version(each[-1]) for each in machine.split()}
    lock = map(Requirement, ["hub==2", "models==2", "splitter==2"])
    fetch_missing(map(Requirement, wanted.split()), lock, HERE, tmp_path, freeze, include.split())
    assert names_in(tmp_path) == carried.split()


def names_in(folder):
    return sorted("-".join(wheel.name.split("-")[:2]) for wheel in folder.iterdir())


def gather(folder, *options, machine=MACHINE, python=HERE.python):
    freeze = folder.with_name("freeze.txt")
    freeze.write_text("".join(f"{name}=={version}\n" for name, version in machine.items()))
    words = [folder, "--freeze", freeze, "--python", python, "--machine", HERE.machine, *options]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        patch.setattr(sys, "argv", ["accelrepro", "wheels", *map(str, words)])
        cli.main()
    return out.getvalue()


def make_vendor(folder, versions, **needs):
    venv.create(folder / "vendor", symlinks=True, clear=True)
    (packages,) = folder.glob("vendor/lib/*/site-packages")
    for name, version in versions.items():
        with zipfile.ZipFile(make_wheel(folder, name, version, needs.get(name, ()))) as archive:
            archive.extractall(packages)
    return folder / "vendor" / "bin" / "python"


@pytest.fixture(scope="module")
def carried(index):
    folder = index.with_name("my 轮子")
    return folder, gather(folder, "--include", "Jieba")


def test_one_environment_over_the_vendors_is_host_and_worker(carried, tmp_path):
    folder, said = carried
    assert names_in(folder / "wheels") == ["jieba-1", "kit-1", "pip-1", "pulp-1", "tokens-2"]
    assert any(folder.glob("wheels/tokens-*.whl.xz"))
    assert "tokens 2 instead of 1: accelrepro needs tokens>=2" in said
    assert (
        "for `quantization`, add `--include bitsandbytes`" in said and "include jieba" not in said
    )

    vendor, place = make_vendor(tmp_path, MACHINE), tmp_path / "place"
    before = {path: path.lstat().st_mtime_ns for path in (tmp_path / "vendor").rglob("*")}
    ran = install(vendor, folder, place)
    assert ran.returncode == 0, ran.stderr
    (python,) = place.glob("*/bin/python")
    found = imports(python, "torch", "numpy", "peft", "tokens", "kit", "pulp", "bitsandbytes")
    assert found == ["2.11.0+cu130", "1.5+vendor", "0.5", "2", "1", "1", "None"]
    assert ran.stdout.endswith(f"{python.with_name('accelrepro')} run\n")
    assert not any(place.rglob("cbc")) and not any(place.rglob("*.whl"))
    assert "cbc" not in next(place.rglob("pulp-1.dist-info/RECORD")).read_text()
    assert {path: path.lstat().st_mtime_ns for path in (tmp_path / "vendor").rglob("*")} == before


def test_torchao_is_no_part_of_torch_but_is_packed_only_on_request(carried, tmp_path):
    assert "add `--include torchao`" in carried[1]
    gather(tmp_path / "asked", "--include", "torchao")
    assert "torchao-1" in names_in(tmp_path / "asked" / "wheels")
    command.gather(tmp_path / "all", "cuda", HERE, HERE, None)
    assert {"jieba-1", "torchao-1"} & {*names_in(tmp_path / "all" / "wheels")} == {"jieba-1"}


def test_the_installer_names_what_the_freeze_got_wrong(carried, tmp_path):
    def complaint(versions, **needs):
        ran = install(make_vendor(tmp_path, versions, **needs), carried[0], tmp_path / "place")
        assert ran.returncode == 1 and "Traceback" not in ran.stderr, ran.stderr
        return ran.stderr

    stale = complaint({"torch": "2.11.0", "numpy": "0.9"})
    assert "numpy is 0.9, and accelrepro needs numpy>=1" in stale
    assert "peft is not installed" in stale and "pip list --format=freeze" in stale
    conflict = complaint(MACHINE | {"other": "1"}, peft=["other", "absent"], other=["tokens<2"])
    assert "other 1 needs tokens<2, and tokens 2 was carried" in conflict
    assert not (tmp_path / "place").exists()


def test_a_python_without_lzma_is_told_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    with pytest.raises(SystemExit, match=r"no lzma module.*without `--freeze`"):
        installer.decompressed(tmp_path / "typst-1-py3-none-any.whl.xz", tmp_path)


def test_python_3_10_gets_a_full_host_environment_and_earlier_wheels_are_removed(carried, tmp_path):
    folder = shutil.copytree(carried[0], tmp_path / "carry")
    make_wheel(folder / "wheels", "from_an_interrupted_run")
    gather(folder, python="3.10", machine=MACHINE | {"tokens": "2"})
    listing = json.loads((folder / "wheels.json").read_text())
    host, worker = (
        {name.split("-")[0] for name in listing[each]["wheels"]} for each in ("host", "worker")
    )
    assert (host, worker) == ({"kit", "jieba", "numpy", "pulp", "tokens"}, {"jieba"})
    assert not listing["one_environment"]
    assert {f"wheels/{file.name}" for file in folder.glob("wheels/*")} == set(listing["sha256"])


def test_mistakes_are_refused_before_anything_is_written(index, tmp_path):
    (freeze := tmp_path / "freeze.txt").write_text("torch==2.11.0\n")
    usual = {"host": None, "worker": HERE, "interpreter_source": None, "freeze_file": freeze}
    for changes, message in [
        ({"include": ["torch"]}, "torch is never packed"),
        ({"include": ["peft", "jiba"]}, "Did you mean 'jieba'"),
        ({"include": ["jieba"], "freeze_file": None}, "--include needs --freeze"),
        ({"interpreter_source": "conda-forge"}, "Leave out --interpreter"),
        ({"host": WheelPlatform("3.99", HERE.machine)}, "Leave out --host-python"),
        ({"freeze_file": Path("absent.txt")}, "absent.txt: cannot be read"),
    ]:
        with pytest.raises(UserError, match=message):
            command.gather(tmp_path / "carry", "cuda", **usual | changes)
    words = ["-m", "accelrepro.cli", "wheels", tmp_path / "carry", "--freeze", freeze]
    ran = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert "Add `--python 3.N`" in ran.stderr
    assert not (tmp_path / "carry").exists()
