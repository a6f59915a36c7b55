"""Records what a model's earlier layers know of its answers, and gives it exits there."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..estimators.imitation import regress
from ..model.encoding import Arrays, window_batches
from ..model.modeling_fewprompt import FewPromptModel, TorchScorer, as_tensors
from ..model.packed_encoder import BERT_LIKE
from ..model.readers import UNMEASURED, Exit, with_stand_ins
from ..model.task_spec import Effort

DEPTHS = (1 / 3, 1 / 2, 2 / 3, 5 / 6)

Place = tuple[str, int]  # A reader's name, and how many of its layers have been read.


def places_for_exits(model: FewPromptModel, readers: Iterable[str]) -> list[Place]:
    """The sentence reader reads the texts of a pair apart, so neither can leave it alone."""
    places = []
    for name in readers:
        config, layers = model.encoders[name].config, model.encoders[name].config.num_hidden_layers
        if config.model_type in BERT_LIKE and not (model.readers[name].embeds_text and model.config.sentence_pairs):
            places += [(name, done) for done in sorted({round(layers * depth) for depth in DEPTHS} - {0, layers})]
    return places


def set_exits(model: FewPromptModel, exits: Mapping[Place, nn.Module]) -> None:
    model.config.exit_layers = {name: [done for own, done in sorted(exits) if own == name] for name, _ in exits}
    for name, reader in model.readers.items():
        own = {str(done): exits[name, done] for done in model.config.exit_layers.get(name, ())}
        reader.exits = nn.ModuleDict(own).to(model.device)


def exits_of(model: FewPromptModel) -> dict[Place, Exit]:
    places = ((name, done) for name, layers in model.config.exit_layers.items() for done in layers)
    return {(name, done): model.readers[name].get_submodule(f"exits.{done}") for name, done in places}  # type: ignore[misc]


def with_exits(model: FewPromptModel, exits: Mapping[Place, nn.Module], stop_margin: float | None) -> FewPromptModel:
    """A view of the model that shares its weights."""
    view: FewPromptModel = with_stand_ins(model, {})  # type: ignore[assignment]
    config = copy.copy(model.config)
    config.stop_margin = UNMEASURED if stop_margin is None else stop_margin
    for part in (view, *view.readers.values()):
        vars(part).update(config=config)
    set_exits(view, exits)
    return view


class Seen(NamedTuple):
    """The rows that came to a place, by their numbers, with their mean states and the earlier readers' scores."""

    rows: np.ndarray
    states: Tensor
    so_far: Tensor


class _Observer(Exit):
    """An exit that no row takes."""

    def forward(self, states: Tensor) -> Tensor:
        self.states = states.cpu()
        return super().forward(states)


class Recorder(TorchScorer):
    """Answers as a model with no exits does. It numbers the rows as they come, and sees none that needs windows."""

    def __init__(self, scorer: TorchScorer, places: Sequence[Place]) -> None:
        model, labels = scorer.model, len(scorer.spec.labels)
        self.observers = {place: _Observer(labels, model.encoders[place[0]].config.hidden_size) for place in places}
        super().__init__(with_exits(model, self.observers, model.config.stop_margin), scorer.precision)
        self.count, self.parts = 0, defaultdict[Place | None, list[Seen]](list)

    def read(self, batch: Arrays, effort: Effort | None) -> list[np.ndarray]:
        model, rows, first = self.model, self.count + np.arange(len(batch["input_ids"])), list[Tensor]()
        self.count += len(rows)
        if window_batches(batch, self.spec) is not None:
            return super().read(batch, effort)
        hook = next(iter(model.readers.values())).register_forward_hook(lambda *call: first.append(call[-1].scores))
        with model.evaluating(self.precision), hook:
            output = model(**as_tensors(batch, self.device), effort=effort, output_novelty=True, output_depth=True)
        scores, depths = first[0][:, 0].float().cpu(), output.depth[:, 0].cpu().numpy()
        self.parts[None].append(Seen(rows, scores[:, :0], scores))
        for place, observer in self.observers.items():
            step = list(model.readers).index(place[0])
            if (came := depths > step).any():
                self.parts[place].append(Seen(rows[came], observer.states, scores[came] * (step > 0)))
        return [values.float().cpu().numpy() for values in (output.logits, output.novelty)]

    def seen(self) -> dict[Place | None, Seen]:
        """By place. `None` is the end of the first reader."""
        joined = {place: list(zip(*parts, strict=True)) for place, parts in self.parts.items()}
        return {place: Seen(np.concatenate(rows), *map(torch.cat, others)) for place, (rows, *others) in joined.items()}


def fit_exit(model: FewPromptModel, seen: Seen, logits: Tensor) -> tuple[Exit, Tensor]:
    """An exit that no row takes yet, and the logits that it would give each row if it had not learned from that one."""
    scale, offset = float(model.calibration.scale), model.calibration(0.0).cpu()
    head, left_out = regress(seen.states, (logits[seen.rows] - offset) / scale - seen.so_far)
    fitted = Exit(*head.weight.shape)
    fitted.load_state_dict(vars(head), strict=False)
    return fitted, scale * (seen.so_far + left_out) + offset
