"""Where the kit's own files are, and where it writes in the working folder."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from accelrepro.files import digest, sha256_of

PACKAGE = Path(__file__).resolve().parent
IS_CLONE = not (PACKAGE / "shipped").is_dir()
SHIPPED = PACKAGE.parent.parent if IS_CLONE else PACKAGE / "shipped"
STUDIES = SHIPPED / "studies"
SAMPLE_DATA = STUDIES / "sample"
ARCHITECTURES = STUDIES / "architectures"
RESULT_SETS = STUDIES / "result-sets"
TEMPLATES = SHIPPED / "reports" / "templates"

# Whatever names the runs lives under results/, so that copying that one folder is enough.
RESULTS = Path("results")
PLAN = RESULTS / "plan.json"
MACHINES = RESULTS / "machines.json"
REVISIONS = RESULTS / "revisions.json"
CHECKSUMS = RESULTS / "checksums.json"

REPORTS = Path("reports")
SUMMARY = REPORTS / "summary.json"
RESULT_SET = REPORTS / "results.tar.gz"

# Locks and drafts: safe to delete whenever nothing is running.
SCRATCH = Path(".accelrepro")


def slug(name: str) -> str:
    """Return `name` as a folder name that means nothing to a shell or to Snakemake."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "unnamed"


def python_environment() -> dict[str, str]:
    """Return the variables with which a child Python imports this very copy of the kit."""
    # Without a safe path, a folder called `tokenizers` in the working folder hides the library.
    variables = {"PYTHONSAFEPATH": "1"}
    if IS_CLONE:
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        paths = dict.fromkeys([str(PACKAGE.parent), *filter(None, inherited)])
        variables["PYTHONPATH"] = os.pathsep.join(paths)
    return variables


@cache
def code_digest() -> str:
    """Identify the code that prepares data and measures. Records carry it."""
    return digest_of([*PACKAGE.glob("data/**/*.py"), *PACKAGE.glob("worker/**/*.py")])


@cache
def report_digest() -> str:
    """Identify the code that judges and renders, so that an upgrade rebuilds the report."""
    code = [*PACKAGE.glob("analysis/**/*.py"), *PACKAGE.glob("report/**/*.py")]
    code += PACKAGE.glob("result_sets/*.py")
    wording = [PACKAGE / "language.py", *PACKAGE.glob("locales/*/*.yaml")]
    return digest_of([*code, *wording, *TEMPLATES.glob("*.*")])


def digest_of(files: Iterable[Path]) -> str:
    return digest(sorted(sha256_of(file) for file in files))[:12]
