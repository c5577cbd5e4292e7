"""Set up a private environment in .venv, then run `pljax ...`, or the tests for `test ...`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = Path(os.environ.get("PLJAX_VENV", ROOT / ".venv"))
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(extras: str) -> None:
    stamp, wanted = HOME / f"installed{extras}.txt", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(HOME, with_pip=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"]
    if subprocess.call(install, stdout=sys.stderr):
        sys.exit("The installation failed.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pljax needs Python 3.11 or newer.")
    if arguments[:1] == ["test"]:
        set_up("[test]")
        # Neighbouring tests share compiled code, and this keeps them in one process.
        pytest = [PYTHON, "-m", "pytest", "-n", "2", "--dist", "worksteal"]
        return subprocess.call([*pytest, *arguments[1:]], cwd=ROOT)
    set_up("")
    return subprocess.call([PYTHON, "-m", "pljax", *(arguments or ["image"])])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
