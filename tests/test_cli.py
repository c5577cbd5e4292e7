import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

import pljax
from pljax.cli import main


@pytest.fixture
def grey(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 128, (41, 51))
    Image.fromarray(np.uint8(pixels[1:, 1:] + pixels[1:, :-1])).save(tmp_path / "grey.png")
    return str(tmp_path / "grey.png")


def test_the_main_job():
    command = [sys.executable, "-m", "pljax", "image", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert result["converged"] is True and result["message"] == "converged" and not done.stderr
    # The exact values, from Onsager's energy with edge and corner terms.
    assert abs(result["theta"]["coupling"] - 0.5177423) < 0.5 * 0.0001748
    assert abs(result["se"]["coupling"] / 0.0001748 - 1) < 0.15


def test_options_reach_the_fit(grey, tmp_path, capsys):
    outputs = ["--plot", str(tmp_path / "a.PNG"), "--save", str(tmp_path / "fit")]
    assert main(["image", grey, "--field", "--threshold", "100", "--seed", "7", *outputs]) == 0
    assert "thresholded at 100" in capsys.readouterr().out
    with Image.open(tmp_path / "a.PNG") as picture:
        assert picture.format == "PNG"
    x = pljax.read_image(grey, threshold=100)
    model = pljax.models.IsingLattice(x.shape, field=True)
    assert (
        pljax.load(tmp_path / "fit").theta
        == pljax.estimators.ee(model, x, key=jax.random.key(7)).theta
    )


def test_a_label_image(tmp_path, capsys):
    labels = np.random.default_rng(0).integers(0, 3, (30, 30))
    Image.fromarray(np.uint8(labels * 100)).save(tmp_path / "labels.png")
    assert (
        main(["image", str(tmp_path / "labels.png"), "--states", "3", "--method", "mple", "--json"])
        == 0
    )
    expected = pljax.estimators.mple(pljax.models.PottsLattice((30, 30), 3), labels)
    assert json.loads(capsys.readouterr().out)["se"]["coupling"] == expected.se["coupling"].tolist()


def test_a_fit_that_has_not_converged_exits_with_one(grey, capsys):
    assert main(["image", grey, "--field", "--max-sweeps", "5", "--json"]) == 1
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert result["converged"] is False and "max_sweeps" in result["message"]


def test_bad_input_gets_one_line(grey, tmp_path, capsys):
    (tmp_path / "empty.png").touch()
    for arguments, cause in [
        ([str(tmp_path / "none.png")], "none.png: No such file"),
        ([str(tmp_path / "empty.png")], "is empty"),
        ([grey, "--states", "3"], "distinct"),
        ([grey, "--plot", str(tmp_path / "no" / "a.png")], "folder does not exist"),
        ([grey, "--plot", "a.doc"], "ending in"),
        ([grey, "--plot", grey], "overwritten"),
        ([grey, "--seed", "-1"], "--seed"),
    ]:
        assert main(["image", *arguments]) == 2
        output = capsys.readouterr()
        assert not output.out and output.err.count("\n") == 1 and cause in output.err
