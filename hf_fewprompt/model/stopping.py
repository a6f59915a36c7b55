"""How much work a row gets. Readers run from the cheapest to the dearest, and a row stops as soon as it is clear."""

# What each effort adds to the margin that a row needs in order to stop.
PATIENCE = {"low": -1e9, "auto": 0.0, "high": 1e9}
EFFORTS = tuple(PATIENCE)
# Stands in for a threshold that was never measured: only a low effort passes it.
UNMEASURED = 1e6
