"""Runs one benchmark, which prints a Markdown table: `python run.py bench NAME [--help]`."""

import importlib
import os
import sys

NAMES = (
    "paths",
    "interfaces",
    "estimators",
    "concave",
    "trainer",
    "many",
    "scaling",
    "shapes",
    "chart",
)

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in NAMES:
        sys.exit(f"{__doc__}\nNAME is one of: {', '.join(NAMES)}")
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they hold BLAS to slow kernels
        os.environ.pop(setting, None)
    importlib.import_module(sys.argv.pop(1)).main()
