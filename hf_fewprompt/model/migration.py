"""Brings a checkpoint of an earlier format up to date as it loads."""

import re
from typing import Any

# Format 1 kept the calibration inside the verbalizer. Its offset came from the mix of labels.
RENAMED_TENSORS = {
    r"^prompt\.verbalizer\.scale$": "calibration.scale",
    r"^prompt\.verbalizer\.offset$": "calibration.log_prior",
}
ADDED_TENSORS = {"calibration.bias"}


def migrate_vision_config(vision_config: Any) -> None:
    """Format 1 cut the centre out of every photo, whatever the backbone's own setting."""
    vision_config.pretrained_cfg["crop_mode"] = "center"


def migrate_tensors(state: dict[str, Any], prefix: str = "") -> None:
    """Renames and completes a format 1 state dict, in place. A later one stays as it is."""
    for old, new in RENAMED_TENSORS.items():
        for key in [key for key in state if re.match(old, key.removeprefix(prefix))]:
            state[prefix + new] = state.pop(key)
            if new == "calibration.log_prior":
                state[prefix + "calibration.bias"] = state[prefix + new].new_zeros(state[prefix + new].shape)
