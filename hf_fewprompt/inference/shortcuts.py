"""The cheap links that `fast` puts before a model: a bag of tokens, and exits from its layers."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ..model.modeling_fewprompt import FewPromptModel, TorchScorer
from ..model.predictor import BatchScorer
from ..model.readers import Exit
from .bag import Bag, BagScorer
from .chain import Link
from .exits import Place, skips_novelty, with_exits
from .traced import TracedScorer


@dataclass(frozen=True)
class Shortcuts:
    bag: Bag
    min_confidence: float  # The bag's.
    exits: dict[Place, Exit]

    def links(self, scorer: BatchScorer, int8: FewPromptModel | None) -> list[Link]:
        """A row that may be out of scope goes to the last, which reads it far enough to tell.

        `int8` is the scorer's model in int8, if that is to be used.
        """
        bag = Link(BagScorer(self.bag, scorer.encoder), self.min_confidence)
        if not isinstance(scorer, TorchScorer):
            return [bag, Link(scorer)]
        late = {place: own for place, own in self.exits.items() if not skips_novelty(scorer.model, place)}
        views = [with_exits(int8 or scorer.model, exits) for exits in (self.exits, late)[: 1 + (late != self.exits)]]
        return [bag, *(Link(TracedScorer(view) if int8 else view.scorer(scorer.precision)) for view in views)]

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"bag.{name}": torch.from_numpy(values) for name, values in self.bag.arrays().items()}
        for (reader, done), own in self.exits.items():
            tensors |= {f"{reader}.{done}.{name}": values.cpu() for name, values in own.state_dict().items()}
        return tensors | {"min_confidence": torch.tensor(self.min_confidence, dtype=torch.double)}

    def save(self, file: Path, notes: dict[str, float]) -> None:
        """The file appears whole, and only its owner can read it."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as unfinished:
            unfinished.write(save(self.tensors(), {"notes": json.dumps(notes)}))
        os.replace(unfinished.name, file)

    @classmethod
    def load(cls, file: Path) -> tuple[Self, dict[str, float]]:
        with safe_open(file, "pt") as opened:
            notes, names = json.loads(opened.metadata()["notes"]), opened.keys()
            saved = {tuple(name.split(".")): opened.get_tensor(name).clone() for name in names}
        exits = {}
        for reader, done in sorted({key[:2] for key in saved if len(key) == 3}):
            exits[reader, int(done)] = own = Exit(*saved[reader, done, "weight"].shape)
            own.load_state_dict({name: saved[reader, done, name] for name in own.state_dict()})
        bag = Bag(**{key[1]: values.numpy() for key, values in saved.items() if key[0] == "bag"})
        return cls(bag, float(saved["min_confidence",]), exits), notes
