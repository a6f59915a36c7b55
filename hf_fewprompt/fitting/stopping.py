"""Sets where a row may stop early. It follows the calibration, in whose logits the margins are measured."""

from collections.abc import Mapping

from torch import Tensor

from ..estimators.stopping import fit_stop
from ..registration import FewPromptModel

MIN_ROWS = 8


def learn_where_to_stop(model: FewPromptModel, unseen: Mapping[str, Tensor]) -> None:
    """`unseen` holds readers' scores, `[rows, labels]`: the text readers' on the same rows, and the photos' on any."""
    config, calibration = model.config, model.calibration
    if len(unseen.get("photo", ())):
        config.photo_reach = float(config.problem.swing(unseen["photo"]).max())
    if len(model.encoders) < 2 or len(unseen.get("sentence", ())) < MIN_ROWS:
        return
    scale, offset = float(calibration.scale), (calibration.bias + calibration.log_prior).cpu()
    early, whole = scale * unseen["sentence"], scale * (unseen["sentence"] + unseen["prompt"])
    stop = fit_stop(early, whole, offset, config.problem)
    config.stop_scale, config.stop_bias, config.stop_margin = stop.scale, (stop.bias / scale).tolist(), stop.margin
