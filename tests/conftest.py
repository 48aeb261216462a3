import os

import torch

# Triton reads this as kernels are imported. With a GPU the same tests run on it instead.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
