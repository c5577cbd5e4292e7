import os
from pathlib import Path

import pytest

# Idle BLAS threads spin, and starve the other test process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

REFERENCE = Path(__file__).resolve().parents[1] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    if not REFERENCE.is_dir():
        pytest.skip("the reference cases (../shared/reference) are absent")
    return REFERENCE
