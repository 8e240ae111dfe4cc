"""Contenders as processes, so that each has its own first call, memory and threads. Linux only."""

import re
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ADELIE = HERE.parent / ".venv-adelie"  # it needs NumPy 1, which JAX does not allow
GLMNET = HERE.parent / ".venv-glmnet"


def command_for(name: str) -> list | None:
    """How to start a contender, installing it on first use. None if that is not possible."""
    if name == "glmnet":
        if not GLMNET.exists() and shutil.which("micromamba"):
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", GLMNET, "-c", "conda-forge", "r-glmnet"],
                check=True,
            )
        return [GLMNET / "bin/Rscript", HERE / "glmnet.R"] if GLMNET.exists() else None
    if name == "adelie":
        if not ADELIE.exists() and (micromamba := shutil.which("micromamba")):
            subprocess.run(
                [
                    micromamba,
                    "create",
                    "-qy",
                    "-p",
                    ADELIE,
                    "-c",
                    "conda-forge",
                    "python=3.12",
                    "pip",
                ],
                check=True,
            )
            subprocess.run(
                [ADELIE / "bin/python", "-m", "pip", "install", "-q", "adelie"], check=True
            )
        return [ADELIE / "bin/python", HERE / "worker.py"] if ADELIE.exists() else None
    return [sys.executable, HERE / "worker.py"]


class Worker:
    """One contender with one data set loaded."""

    def __init__(self, command: list, *args: object):
        self.process = subprocess.Popen(
            [*command, *map(str, args)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        if self.process.stdout.readline() != "ready\n":
            raise RuntimeError(f"{args[0]} did not start")
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")  # resets the peak
        self.memory_at_start = self._peak_memory()

    def seconds(self, tol: float, duration: float = 0, limit: float | None = None) -> float | None:
        """The median time of a run, or None if there is no answer within the limit."""
        time.sleep(0.15)  # the last worker's BLAS threads spin for a while
        print(tol, duration, file=self.process.stdin, flush=True)
        answered = select.select([self.process.stdout], [], [], limit)[0]
        return float(self.process.stdout.readline()) if answered else None

    def extra_megabytes(self) -> float:
        return self._peak_memory() - self.memory_at_start

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()

    def _peak_memory(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
