import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets and reference values; see docs/development.md."""
    folder = os.environ.get("ACCELREPRO_TEST_DATA")
    if not folder:
        pytest.skip("ACCELREPRO_TEST_DATA is not set")
    return Path(folder).resolve()
