"""`precision="bfloat16"` beside the float32 peers and PyTorch's autocast: python -m benchmarks.bfloat16

It needs a processor with AVX512-BF16 to show a gain. Elsewhere backjit runs float32, and PyTorch emulates.
"""

from functools import partial

from . import peers
from .compare import DENSE_PEERS
from .racing import Entry, race
from .workloads import WORKLOADS, with_backjit

if __name__ == "__main__":
    entries = [
        *DENSE_PEERS,
        Entry("PyTorch, bfloat16", partial(peers.with_torch, bfloat16=True), is_peer=False),
        Entry("backjit, float32", with_backjit, is_peer=False),
        Entry("backjit", partial(with_backjit, precision="bfloat16"), is_peer=False),
    ]
    race(entries, [WORKLOADS[name] for name in ("table", "images", "wide")], turns=3)
