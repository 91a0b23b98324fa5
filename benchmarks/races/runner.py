"""Where both sides run: the kit through its workflow, and a peer in its own environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_hub import snapshot_download

from accelrepro.accelerators.cpu import Cpu
from accelrepro.core.cores import usable_cores
from accelrepro.core.files import read_json
from accelrepro.core.protocol import HUGE_PAGES

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "benchmarks" / "peers"
SMOLLM = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
GPT2 = ("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e")
RESNET = ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19")
_GLIBC_TUNABLES = {
    "reuse_memory": ":".join(
        f"glibc.malloc.{each}" for each in ("mmap_max=0", f"trim_threshold={2**40}", "mxfast=0")
    ),
    "huge_pages": HUGE_PAGES,
}
ALLOCATOR = dict.fromkeys(_GLIBC_TUNABLES, True)


class Race(NamedTuple):
    work: str
    peer: str
    theirs: str
    ours: str
    ratio: float | None
    quality: str


class KitRun(NamedTuple):
    """A variant, as the report has it."""

    row: dict[str, Any]
    folder: Path

    @property
    def spec(self) -> Any:
        return read_json(self.folder / "spec.json")

    @property
    def record(self) -> Any:
        return read_json(self.folder / "result.json")

    def resolve(self, path: str) -> Path:
        """Return a path of the spec, which is relative to the workflow's folder."""
        return next(each for each in self.folder.parents if each.name == "results").parent / path


class Runner:
    def __init__(self, data: Path, folder: Path, precision: str | None) -> None:
        self.data, self.folder = data, folder
        self.hardware, self.threads = Cpu().device_name(), usable_cores()
        flags = Path("/proc/cpuinfo").read_text()
        self.has_bf16 = bool(re.search(r"\b(avx512_|amx_)?bf16\b", flags))
        self.has_avx512 = "avx512f" in flags
        self.precision = precision or ("bf16" if self.has_bf16 else "fp32")
        self.best_options: dict[Any, Any] = {}  # each side's fastest, as found in the first round
        folder.mkdir(parents=True, exist_ok=True)

    def model(self, name: str, revision: str) -> str:
        wanted = ["*config.json", "token*.json", "vocab.json", "merges.txt", "model.safetensors"]
        return str(snapshot_download(name, revision=revision, allow_patterns=wanted))

    def fresh(self, name: str) -> Path:
        """Return an empty folder, as the workflow would not measure a run again."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def run_kit(
        self,
        name: str,
        experiment: dict[str, Any],
        adding: bool = False,
        variables: dict[str, str] | None = None,
    ) -> dict[str, KitRun]:
        """Return the variants that ran, by name. When `adding`, those of the last call are kept."""
        folder = self.folder / name if adding else self.fresh(name)
        study = {"experiments": {name: experiment}}
        (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        config = ["studies=[study.yaml]", "accelerator=cpu", "strict=true"]
        config.append(f"cache_dir={self.folder / 'cache'}")
        snakemake = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "8"]
        env = ["env", *map("=".join, (variables or {}).items())]
        self.run([*env, *snakemake, "reports/summary.json", "--config", *config], folder)
        rows = read_json(folder / "reports/summary.json")["rows"]
        for row in (row for row in rows if row["status"] != "ok"):
            print(f"{name}/{row['variant']}: {row['reason']}", file=sys.stderr)
        return {r["variant"]: KitRun(r, folder / r["folder"]) for r in rows if r["status"] == "ok"}

    def run_peer(self, script: str, beside: KitRun, **task: Any) -> Any:
        """Give a peer's script its task and our allocator settings, and return its answer."""
        asked, answer = self.folder / "peer-task.json", self.folder / "peer-answer.json"
        asked.write_text(json.dumps(task | {"threads": self.threads}, default=str))
        answer.unlink(missing_ok=True)
        settings = beside.spec["settings"]
        tunables = ":".join(each for name, each in _GLIBC_TUNABLES.items() if settings[name])
        self.run(
            ["env", f"GLIBC_TUNABLES={tunables}", self.peers_python, PEERS / script, asked, answer]
        )
        return read_json(answer)

    @cached_property
    def peers_python(self) -> Path:
        """The peers get the same torch and transformers as the kit."""
        python = self.folder / "peers" / "bin" / "python"
        if not python.exists():
            venv.create(self.folder / "peers", with_pip=True)
        pins = ["--constraint", ROOT / "envs" / "host.lock.txt"]
        self.run([python, "-m", "pip", "install", *pins, "-r", PEERS / "requirements.txt"])
        return python

    def run(self, command: Sequence[Any], folder: Path | None = None) -> str:
        variables = {
            "OMP_NUM_THREADS": str(self.threads),
            "ORT_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "compiled"),
        }
        done = subprocess.run(
            list(map(str, command)),
            cwd=folder or self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(
                f"{' '.join(done.args)} failed:\n{(done.stdout + done.stderr)[-3000:]}"
            )
        return done.stdout


def fastest(variants: dict[str, KitRun]) -> KitRun:
    return min(variants.values(), key=lambda each: float(each.row["metrics"]["time_s"]))
