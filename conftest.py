import gc
import os
from pathlib import Path

import pytest

# Idle BLAS threads spin, and starve the other test process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tracing makes millions of objects that live on, and the collector would walk them again and again.
gc.set_threshold(100_000, 20, 100)

REFERENCE = Path(__file__).resolve().parents[1] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    if not REFERENCE.is_dir():
        pytest.skip("the reference cases (../shared/reference) are absent")
    return REFERENCE
