"""Peak memory, apart from the rest so that measuring it imports nothing large."""

import resource
import sys


def peak_memory_gb(who: int = resource.RUSAGE_SELF) -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(who).ru_maxrss * unit / 1e9, 2)
