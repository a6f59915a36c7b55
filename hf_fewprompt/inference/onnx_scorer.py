"""Scores rows with an export, on ONNX Runtime and tokenizers alone."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from ..model.encoding import Arrays, Retokenizer, RowEncoder
from ..model.errors import FewPromptError, first_line
from ..model.predictor import Numbered, Read
from ..model.safe_folder import FINDER, ONNX_FILE, ONNX_WEIGHTS, SENTENCE_TOKENIZER, TOKENIZER
from ..model.task_spec import Effort, TaskSpec
from .onnx_session import Session, two_at_a_time
from .windowed import WindowedScorer


def _tokenizer(file: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # It raises nothing narrower.
        raise FewPromptError(f"The export {file.parent} is damaged: {file.name}: {first_line(error)}") from error
    tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text.
    return tokenizer


@contextlib.contextmanager
def _without_links(folder: Path) -> Iterator[Path]:
    """ONNX Runtime refuses weights that are a link, as in the Hub's cache. It maps a copy, which can then go."""
    weights = folder / ONNX_WEIGHTS
    if not weights.exists() or (not weights.is_symlink() and weights.stat().st_nlink == 1):
        yield folder
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for file in filter(Path.exists, (weights, folder / ONNX_FILE, folder / FINDER)):
            shutil.copyfile(file, Path(scratch, file.name))
        yield Path(scratch)


class ExportEncoder(RowEncoder):
    def __init__(self, tokenizer: Tokenizer, spec: TaskSpec) -> None:
        self.tokenizer, self.spec = tokenizer, spec

    def token_ids(self, texts: list[str | tuple[str, str]]) -> list[list[int]]:
        return [row.ids for row in self.tokenizer.encode_batch_fast(texts)]

    def bare_tokens(self, texts: list[str]) -> list[Encoding]:
        return self.tokenizer.encode_batch(texts, add_special_tokens=False)


class GraphScorer(WindowedScorer):
    """A subclass opens the session."""

    session: Session
    retokenizer: Retokenizer | None

    def read_all(self, batches: Iterable[Numbered], effort: Effort | None) -> Iterator[Read]:
        return two_at_a_time(lambda numbered: (numbered, self.read(numbered[1], effort)), batches)

    def read_window(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        if effort == "low" and not self.session.can_stop and self.retokenizer and "input_ids" in self.session.inputs:
            raise FewPromptError("This export always runs every reader. For a low effort, export its model again.")
        return self.session(batch | self.retokenizer(batch) if self.retokenizer else batch, effort)


class OnnxScorer(GraphScorer):
    def __init__(self, folder: Path, spec: TaskSpec) -> None:
        tokenizer = _tokenizer(folder / TOKENIZER[0])
        super().__init__(spec, ExportEncoder(tokenizer, spec), "onnx")
        with _without_links(folder) as graphs:
            self.session, self.retokenizer = Session(graphs / ONNX_FILE), None
            if spec.finds_aspects:  # Not on first use, when the folder may hold another model.
                self.finder = Session(graphs / FINDER)
        if spec.sentence_prefix is not None:
            self.retokenizer = Retokenizer(tokenizer, _tokenizer(folder / SENTENCE_TOKENIZER), spec)

    def span_scores(self, batch: Arrays) -> np.ndarray:
        is_real = batch["attention_mask"] != 0
        scores = np.zeros((*is_real.shape, self.spec.rules.finder_max_tokens), np.float32)
        (scores[is_real],) = self.finder(batch)
        return scores
