"""Benchmarks and measurements. They run from the tree, whether or not it is installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "kernels"))
