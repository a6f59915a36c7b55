"""Sets where a row may stop early. It follows the calibration, in whose logits the margins are measured."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.stopping import LEAST_MARGIN, fit_stop, margin_errors, margin_for_errors
from ..inference.exits import fit_exit, places_for_exits, set_exits
from ..inference.watching import watch
from ..model.rows import Rows
from ..model.windows import Windows
from .heads.features import of_photos, unlabeled_texts
from .learning import Learned
from .reading import label_vectors_of

MIN_ROWS = 8
MIN_ROWS_FOR_EXITS, MAX_ROWS_FOR_EXITS = 24, 200
REGRET_OF_AN_EXIT = 0.0003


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


def learn_exits(model: FewPromptModel, texts: Sequence[str], seconds: Sequence[str], precision: str) -> None:
    """Lets a row leave the later text readers at an earlier layer. Those readers must not have been tuned on the rows.

    An exit is kept if it tells the answer more surely than the first reader does.
    """
    set_exits(model, {})
    places, config, exits = places_for_exits(model, list(model.encoders)[1:]), model.config, {}
    if not places or not config.stop_margin:
        return
    rows = list(dict.fromkeys(Rows(texts[:MAX_ROWS_FOR_EXITS], seconds[:MAX_ROWS_FOR_EXITS]).cleaned(config.spec)))
    ids, most = model.processor.encode(rows)[0], Windows(config.spec).always_fits
    rows = [row for row, own in zip(rows, ids, strict=True) if row.text and len(own) <= most]
    if len(rows) < MIN_ROWS_FOR_EXITS:
        return
    lesson, seen = watch(model, places, precision).record(rows, "high", None, lambda count: None)
    for place in places:
        fitted, left_out = fit_exit(model, seen[place], lesson.logits)
        margin = margin_for_errors(margin_errors(config.problem, left_out, lesson.logits), REGRET_OF_AN_EXIT)
        if margin < config.stop_margin:
            exits[place] = fitted
            fitted.margin.fill_(max(margin, LEAST_MARGIN))
    set_exits(model, exits)
