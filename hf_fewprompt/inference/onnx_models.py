"""An export, loaded with ONNX Runtime and tokenizers alone."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ..hub.locating import LocatedModel
from ..hub.sidecar import TaskDescription
from ..model.batching import Arrays
from ..model.encoding import RowEncoder, usual_windows
from ..model.errors import FewPromptError, first_line
from ..model.retokenizing import Retokenizer
from ..model.safe_folder import ONNX_FILE, SENTENCE_TOKENIZER, TOKENIZER
from ..model.windows import Windows
from .classifier import Classifier, reading_long_rows
from .onnx_session import Session


def _tokenizer(file: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # It raises nothing narrower.
        raise FewPromptError(f"The export {file.parent} is damaged: {file.name}: {first_line(error)}") from error
    tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text.
    return tokenizer


class ExportEncoder(RowEncoder):
    def __init__(self, folder: Path, task: TaskDescription) -> None:
        self.tokenizer, names = _tokenizer(folder / TOKENIZER[0]), json.loads((folder / TOKENIZER[1]).read_bytes())
        vocabulary = {token.content: index for index, token in self.tokenizer.get_added_tokens_decoder().items()}
        start, separator, self._pad_id = (vocabulary[names[f"{n}_token"]] for n in ("cls", "sep", "pad"))
        self.windows = Windows(*task.windows or usual_windows(start, separator, task.max_length, task.reads_aspects))
        self.image_settings, self.labels, self.problem_type = task.image_settings, task.labels, task.problem.name
        self.reads_aspects, self.reads_pairs = task.reads_aspects, task.reads_pairs

    @property
    def pad_id(self) -> int:
        return self._pad_id

    def _token_ids(self, rows: list[str | tuple[str, str]]) -> list[list[int]]:
        return [row.ids for row in self.tokenizer.encode_batch_fast(rows)]


def load_export(located: LocatedModel, device: str | None, effort: str | None) -> Classifier:
    if device not in (None, "auto", "cpu"):
        raise FewPromptError(f"An exported model runs on the CPU, not on {device!r}.")
    task, session = located.task, Session(located.folder / ONNX_FILE, effort)
    encoder, retokenize = ExportEncoder(located.folder, task), None
    if task.sentence_prefix is not None:
        own, reads = _tokenizer(located.folder / SENTENCE_TOKENIZER), (task.reads_aspects, task.reads_pairs)
        retokenize = Retokenizer(encoder.tokenizer, encoder.windows.separator, own, task.sentence_prefix, *reads)
    if effort == "low" and not session.can_stop and {"input_ids", "sentence_input_ids"} <= set(session.inputs):
        raise FewPromptError("This export always runs every reader. For a low effort, export its model again.")

    def read(batch: Arrays) -> list[np.ndarray]:
        return session(batch | retokenize(batch["input_ids"], batch["attention_mask"]) if retokenize else batch)

    return Classifier(located, encoder, reading_long_rows(read, encoder), effort=effort)
