"""Distils a model into a chain of faster ones."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..api.loading import Loader, Model
from ..data.draws import draw_unlabeled
from ..inference.sources import Column, Columns, Data, Reading
from ..model.errors import FewPromptError
from ..model.safe_folder import check_folder
from ..model.task_spec import Precision

if TYPE_CHECKING:
    from .chaining import Distilled

logger = logging.getLogger(__name__)

MIN_ROWS = 20


def distill(
    model: Model,
    rows: Data,
    output_dir: str | os.PathLike[str],
    *,
    min_agreement: float = 0.98,
    student: str | os.PathLike[str] | None = None,
    layers: int | None = None,
    max_rows: int = 10_000,
    epochs: float | None = None,
    seed: int = 0,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> "Distilled":
    """Teaches a bag of tokens and a small encoder to answer as a model does, and to ask it when they are unsure.

    Args:
        model: The teacher: as for `load`, or what `load` returned. Of a chain, its teacher is taken.
        rows: Unlabelled rows, thousands if possible: a path, a Hub data set's name, a list, a DataFrame or a Dataset.
        output_dir: Where to save the chain, which `load` and the commands take as a model.
        min_agreement: How often the chain must answer as the teacher does. With 0, the student is saved alone.
        student: An encoder's Hub id or folder. By default, the lower half of the language's sentence encoder.
        layers: How many of the student's first layers to keep.
        max_rows: How many random rows to use.
        epochs: Passes over them. By default 2, or more for few rows.
        seed: The same seed gives the same student.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for
            `Classifier.classify`.
        device, precision: As for `load`, for teaching and for training.

    Returns:
        What was measured on rows held back: the chain's `agreement` with the teacher, the `student_agreement`, and
        the `shares` of rows that each link answers. `print` gives it in words.

    Example:
        >>> import hf_fewprompt
        >>> distilled = hf_fewprompt.distill("out/reviews", "examples/data/train.csv", "out/chain", epochs=1)
        >>> distilled.agreement >= 0.98
        True
    """
    if not 0 <= min_agreement < 1:
        raise FewPromptError(f"min_agreement must be from 0 to under 1, not {min_agreement}.")
    for name, value in {"layers": layers, "max_rows": max_rows, "epochs": epochs}.items():
        if value is not None and not value > 0:
            raise FewPromptError(f"{name} must be above 0, not {value}.")
    if not 0 <= seed < 2**32:
        raise FewPromptError(f"seed must be from 0 to {2**32 - 1}, not {seed}.")
    given, folder = Loader(model), Path(output_dir).expanduser()
    with given.on_disk() as located:
        teacher = Loader((located.teacher or located).folder, device, precision)
        columns = text_column, label_column, aspect_column, pair_column, image_column
        (reading := Reading(*columns, encoding, sheet, no_header)).point_out_unused_labels()
        source = reading.open(rows, teacher.spec, "ignored", "train")
        check_folder(folder, "student", reads := [*given.reads, source.table.path, student])
        if len(examples := draw_unlabeled(source, max_rows, seed)) < MIN_ROWS:
            raise FewPromptError(f"Distilling needs {MIN_ROWS} different texts or more, and there are {len(examples)}.")
        if teacher.spec.finds_aspects and "aspect" not in source.columns:
            raise FewPromptError("A student judges given aspects and does not find them: give it an aspect column.")
        if "image" in source.columns:
            logger.info("The teacher sees the photos; the student reads text only.")

        from ..model.checkpoints import choose_device
        from .chaining import build_chain, save_chain
        from .distillation import StudentTraining
        from .seeding import own_generators

        with own_generators(choose_device(device)):
            training = StudentTraining(teacher.spec, any(row.aspect for row in examples), student, layers, seed)
            distilled = build_chain(training, teacher, examples, min_agreement, epochs)
        save_chain(training, distilled, located.teacher or located, folder, reads)
    if distilled.thresholds and distilled.shares["teacher"] > 0.5:
        logger.warning("The teacher answers most rows, so little is gained. Give more rows, or lower --min-agreement.")
    return distilled
