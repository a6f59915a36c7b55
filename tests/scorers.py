"""A scorer with no network, for tests of what stands in front of a model."""

import threading
from dataclasses import replace

import numpy as np

from hf_fewprompt import FewPromptError
from hf_fewprompt.model.predictor import Scores
from hf_fewprompt.model.problem import SINGLE_LABEL
from hf_fewprompt.model.task_spec import Rules, TaskSpec

SPEC = TaskSpec(("a", "b", "c"), SINGLE_LABEL, ("text",), Rules(), {}, room=50, limit=100, measures_novelty=True)
FINDER = {"roles": ("text", "aspect"), "finds_aspects": True}


def logits_of(text, second=""):
    return np.array([sum(map(ord, text + second)) % 101 / 101, 2.0, -1.0], np.float32)


class Scripted:
    """To it "zzz" is out of scope and "screen" is an aspect. "hold" awaits `go_on`, and a few texts raise errors."""

    runs_on = "cpu"

    def __init__(self, **changes):
        self.spec, self.batches = replace(SPEC, **changes), []
        self.is_held, self.go_on = threading.Event(), threading.Event()

    @property
    def texts(self):
        return [[row.text for row in rows] for rows in self.batches]

    def score(self, rows, effort, batch_size, progress):
        self.batches.append(list(rows))
        texts = [row.text for row in rows]
        if "hold" in texts:
            self.is_held.set()
            while not self.go_on.wait(0.005):
                progress(0)
        if "refuse" in texts:
            raise FewPromptError("That row is refused.")
        if "crash" in texts:
            raise RuntimeError("a secret detail")
        if "panic" in texts:
            raise BaseException("as the tokenizers library does")
        logits = np.array([logits_of(row.text, row.second) for row in rows]).reshape(-1, 3)
        details = {"is_unlike": [text == "zzz" for text in texts], "has_photo": [bool(row.image) for row in rows]}
        return Scores(self.spec.problem, logits, {}, details)

    def find_spans(self, texts):
        starts = {row: text.find("screen") for row, text in enumerate(texts)}
        return {row: [(start, start + 6)] for row, start in starts.items() if start >= 0}, {}
