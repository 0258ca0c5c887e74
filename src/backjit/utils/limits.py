"""Refusing at once what the system would grant, and later kill the process for."""

SURELY_FITS = 256 << 20


def require_memory(size: int, purpose: str) -> None:
    if size > SURELY_FITS:
        import psutil

        if size > (total := psutil.virtual_memory().total):
            raise ValueError(f"{purpose} would take {size:,} bytes, but this machine has {total:,} bytes of memory")
