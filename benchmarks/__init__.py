"""The benchmarks. asv tracks their classes, and most modules also race other libraries: python -m benchmarks.NAME"""

import os

# Some machines pin OpenBLAS to an older core, which would slow scikit-learn. It reads these as NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
