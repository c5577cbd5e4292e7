import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "custom-models.md"


def test_the_examples_of_custom_models_run():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    assert names["fit"].converged and np.isfinite(names["slope"])
    np.testing.assert_allclose(names["probabilities"].sum(-1), 1, atol=1e-4)
