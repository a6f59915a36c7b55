"""Fits exits to what a model's earlier layers know of its answers."""

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..estimators.imitation import regress
from ..estimators.linear import Linear
from ..model.modeling_fewprompt import FewPromptModel
from ..model.packed_encoder import can_pack
from ..model.readers import Exit, with_stand_ins
from ..model.task_spec import NEVER

# The dev runs behind these are those of `python -m benchmarks.shortcut_trials`.
DEPTHS = (1 / 3, 1 / 2, 2 / 3, 5 / 6, 11 / 12)
PENALTY, PENALTY_AT_THE_END = 0.05, 1.0
MIN_ROWS = 100  # For `fast` to fit an exit to.

Place = tuple[str, int]  # A reader's name, and how many of its layers have been read.


def places_for_exits(model: FewPromptModel, readers: Iterable[str]) -> list[Place]:
    """The sentence reader reads the texts of a pair apart, so neither can leave it alone."""
    places = []
    for name in readers:
        encoder, layers = model.encoders[name], model.encoders[name].config.num_hidden_layers
        if can_pack(encoder) and not (model.readers[name].embeds_text and model.config.sentence_pairs):
            places += [(name, done) for done in sorted({round(layers * depth) for depth in DEPTHS} - {0, layers})]
    return places


def end_of_first_reader(model: FewPromptModel) -> Place | None:
    """`None` if no other reader of texts follows it."""
    (name, encoder), *later = model.encoders.items()
    return (name, encoder.config.num_hidden_layers) if later else None


def skips_novelty(model: FewPromptModel, place: Place) -> bool:
    """Whether a row that leaves there cannot be flagged as out of scope."""
    is_early = place[0] == next(iter(model.readers)) and place != end_of_first_reader(model)
    return is_early and model.config.spec.measures_novelty


def set_exits(model: FewPromptModel, exits: Mapping[Place, nn.Module]) -> None:
    model.config.exit_layers = {name: [done for own, done in sorted(exits) if own == name] for name, _ in exits}
    for name, reader in model.readers.items():
        own = {str(done): exits[name, done] for done in model.config.exit_layers.get(name, ())}
        reader.exits = nn.ModuleDict(own).to(model.device)


def exits_of(model: FewPromptModel) -> dict[Place, Exit]:
    places = ((name, done) for name, layers in model.config.exit_layers.items() for done in layers)
    return {(name, done): model.readers[name].get_submodule(f"exits.{done}") for name, done in places}  # type: ignore[misc]


def with_exits(model: FewPromptModel, exits: Mapping[Place, nn.Module]) -> FewPromptModel:
    """A view of the model that shares its weights."""
    view: FewPromptModel = with_stand_ins(model, {})  # type: ignore[assignment]
    config = copy.copy(model.config)
    config.stop_margin = NEVER if config.stop_margin is None else config.stop_margin
    for part in (view, *view.readers.values()):
        vars(part).update(config=config)
    set_exits(view, exits)
    return view


class Seen(NamedTuple):
    """The rows that came to a place, by their numbers, with their mean states and the earlier readers' scores."""

    rows: np.ndarray
    states: Tensor
    so_far: Tensor


def first_label_vectors(model: FewPromptModel) -> Linear:
    verbalizer = next(iter(model.readers.values())).verbalizer
    return Linear(verbalizer.weight.detach().float().cpu(), verbalizer.bias.detach().float().cpu())


def _calibration(model: FewPromptModel) -> tuple[float, Tensor]:
    return float(model.calibration.scale), model.calibration(0.0).cpu()


def _exit(head: Linear) -> Exit:
    fitted = Exit(*head.weight.shape)
    fitted.load_state_dict(vars(head), strict=False)
    return fitted


def fit_exit(model: FewPromptModel, seen: Seen, logits: Tensor) -> tuple[Exit, Tensor]:
    """An exit that no row takes yet, and the logits that it would give each row if it had not learned from that one."""
    scale, offset = _calibration(model)
    head, left_out = regress(seen.states, (logits[seen.rows] - offset) / scale - seen.so_far, PENALTY)
    return _exit(head), scale * (seen.so_far + left_out) + offset


def fit_exit_at_end(model: FewPromptModel, seen: Seen, logits: Tensor) -> tuple[Exit, Tensor, np.ndarray]:
    """As `fit_exit`, for the end of the first reader. It also returns which rows the model itself reads further.

    Only those show what the next reader adds, so they alone correct the model's own estimate of that.
    """
    (scale, offset), config = _calibration(model), model.config
    head = (first_label_vectors(model) * config.stop_scale).shifted(torch.tensor(config.stop_bias or 0.0))
    own = head(seen.states[:, None])
    goes_on = config.problem.margin(scale * own + offset) < (
        NEVER if config.stop_margin is None else config.stop_margin
    )
    if goes_on.sum() < MIN_ROWS:
        return _exit(head), scale * own + offset, goes_on.numpy()
    missed = (logits[seen.rows] - offset) / scale - own
    correction, left_out = regress(seen.states[goes_on], missed[goes_on], PENALTY_AT_THE_END)
    corrections = correction(seen.states[:, None]).index_put((goes_on,), left_out)
    return _exit(head + correction), scale * (own + corrections) + offset, goes_on.numpy()
