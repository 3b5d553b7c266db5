"""Sets the project up in .venv, then runs the demo, the tests or the checks of CI.

python3 tools/bootstrap.py demo [PHOTO]
python3 tools/bootstrap.py test [--slow | --full] [PYTEST ARGUMENTS]
python3 tools/bootstrap.py lint
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(SCRIPTS / "python")


def call(*command: str, folder: "Path | None" = ROOT) -> None:
    if status := subprocess.run(command, cwd=folder, check=False).returncode:
        sys.exit(status)


def install(extra: str) -> None:
    """Does nothing if that extra is installed and the dependencies have not changed."""
    stamp = ENVIRONMENT / f"installed-{extra}"
    wanted = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}...", flush=True)
    if not any(SCRIPTS.glob("pip*")):
        call(sys.executable, "-m", "venv", str(ENVIRONMENT))
    call(PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[cpu,{extra}]")
    stamp.write_text(wanted)


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("cl-delegate needs Python 3.10 or later.")
    task, *arguments = sys.argv[1:] or [""]
    if task not in ("demo", "test", "lint") or (task == "lint" and arguments):
        sys.exit(__doc__)
    install(task)
    if task == "demo":
        call(PYTHON, str(ROOT / "examples" / "classify_photo.py"), *arguments, folder=None)
    elif task == "test":
        if {"--slow", "--full"} & set(arguments):
            install("slow-test")
        workers = min(8, os.cpu_count() or 1)
        call(PYTHON, "-m", "pytest", f"--numprocesses={workers}", "--dist=worksteal", *arguments)
    else:
        call(PYTHON, "-m", "ruff", "check", ".")
        call(PYTHON, "-m", "ruff", "format", "--check", ".")
        call(PYTHON, "-m", "mypy")
        call(str(SCRIPTS / "lint-imports"))


if __name__ == "__main__":
    main()
