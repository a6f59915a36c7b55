"""Scores rows with an export, on ONNX Runtime and tokenizers alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ..model.encoding import Arrays, Retokenizer, RowEncoder
from ..model.errors import FewPromptError, first_line
from ..model.safe_folder import ONNX_FILE, SENTENCE_TOKENIZER, TOKENIZER
from ..model.task_spec import Effort, TaskSpec
from .onnx_session import Session
from .windowed import WindowedScorer


def _tokenizer(file: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # It raises nothing narrower.
        raise FewPromptError(f"The export {file.parent} is damaged: {file.name}: {first_line(error)}") from error
    tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text.
    return tokenizer


class ExportEncoder(RowEncoder):
    def __init__(self, tokenizer: Tokenizer, spec: TaskSpec) -> None:
        self.tokenizer, self.spec = tokenizer, spec

    def token_ids(self, texts: list[str | tuple[str, str]]) -> list[list[int]]:
        return [row.ids for row in self.tokenizer.encode_batch_fast(texts)]


class OnnxScorer(WindowedScorer):
    def __init__(self, folder: Path, spec: TaskSpec) -> None:
        tokenizer = _tokenizer(folder / TOKENIZER[0])
        super().__init__(spec, ExportEncoder(tokenizer, spec), "onnx")
        self.session, self.retokenizer = Session(folder / ONNX_FILE), None
        if spec.sentence_prefix is not None:
            self.retokenizer = Retokenizer(tokenizer, _tokenizer(folder / SENTENCE_TOKENIZER), spec)

    def read_window(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        if effort == "low" and not self.session.can_stop and self.retokenizer and "input_ids" in self.session.inputs:
            raise FewPromptError("This export always runs every reader. For a low effort, export its model again.")
        return self.session(batch | self.retokenizer(batch) if self.retokenizer else batch, effort)
