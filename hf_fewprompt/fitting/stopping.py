"""Sets where a row may stop early. It follows the calibration, in whose logits the margins are measured."""

from collections.abc import Mapping

from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.stopping import fit_stop
from .heads.features import of_photos, unlabeled_texts
from .learning import Learned
from .reading import label_vectors_of

MIN_ROWS = 8


def unseen_scores(learned: Learned) -> dict[str, Tensor]:
    """The text readers' scores of the unlabelled rows or the held-out examples, whichever are more, and the photos'."""
    model, heads, pool = learned.model, learned.heads, unlabeled_texts(learned.features)
    scores = {name: logits / learned.scale for name, logits in heads.held_out.items()}
    rows = {name: found for name, found in pool.items() if len(found) > len(scores.get(name, ()))}
    rows.update({name: found.examples for name, found in of_photos(learned.features).items() if len(found.examples)})
    return scores | {name: label_vectors_of(model, name)(found) for name, found in rows.items()}


def learn_where_to_stop(model: FewPromptModel, unseen: Mapping[str, Tensor]) -> None:
    """`unseen` holds readers' scores, `[rows, labels]`: the text readers' on the same rows, and the photos' on any."""
    config, calibration = model.config, model.calibration
    for name in unseen.keys() - model.encoders.keys():
        config.photo_reach = float(config.problem.swing(unseen[name]).max())
    scale, offset = float(calibration.scale), (calibration.bias + calibration.log_prior).cpu()
    logits = [scale * unseen[name] for name in model.encoders if len(unseen.get(name, ())) >= MIN_ROWS]
    if len(logits) > 1:
        stop = fit_stop(logits[0], sum(logits[1:], logits[0]), offset, config.problem)
        config.stop_scale, config.stop_bias, config.stop_margin = stop.scale, (stop.bias / scale).tolist(), stop.margin
