"""Builds a chain: a bag of tokens and a student learn from a teacher, and hand it the rows that they are unsure of."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import ModelCardData
from torch import Tensor
from tqdm.auto import tqdm

from ..api.loading import Loader
from ..data.examples import Example
from ..estimators.chaining import Judged, cheapest_thresholds, mistake_weights, mistakes_allowed
from ..hub.card import as_code
from ..hub.located import LocatedModel
from ..hub.sidecar import Sidecar
from ..inference.bag import Bag, BagScorer
from ..inference.bag_fitting import fit_bag
from ..inference.chain import agrees
from ..inference.classifier import Classifier
from ..inference.sources import point_out_problems, rows_of
from ..inference.teaching import teach
from ..model.backbones import is_local, quiet_transformers
from ..model.card_edits import replace_card, stamped
from ..model.checkpoints import choose_device, save_tokenizer
from ..model.predictor import Predictor, Scorer
from ..model.safe_folder import BAG, TEACHER, Reads, replacing_files
from .distillation import StudentTraining

logger = logging.getLogger(__name__)

HELD_BACK_SHARE, MAX_HELD_BACK = 0.2, 1000
TEACHER_COST = 5.0  # In rows of the student, beside which the bag is free.


@dataclasses.dataclass(frozen=True)
class Distilled:
    """`agreement` and `shares` are of the rows that were held back."""

    bag: Bag | None = dataclasses.field(repr=False)
    thresholds: dict[str, float]
    training_rows: int
    held_back_rows: int
    student_agreement: float
    agreement: float
    shares: dict[str, float]  # Of the rows that each link answers.

    def __str__(self) -> str:
        alone = (
            f"The student alone agrees with the teacher on {self.student_agreement:.1%} of "
            f"{self.held_back_rows:,} rows held back."
        )
        if not self.thresholds:
            return alone
        shares = ", ".join(f"the {link} {share:.0%}" for link, share in self.shares.items())
        return f"{alone} The chain agrees on {self.agreement:.1%}. Of those rows, its links answer: {shares}."


def build_chain(
    training: StudentTraining, teacher: Loader, examples: Sequence[Example], min_agreement: float, epochs: float | None
) -> Distilled:
    """`examples` are in random order, and the first of them are held back."""
    count, spec = min(MAX_HELD_BACK, int(HELD_BACK_SHARE * len(examples))), training.processor.spec
    problem, device = spec.problem, choose_device(teacher.device)
    logger.info(f"Labelling {len(examples):,} rows.")
    taught, novelty = _teach(teacher.load(), training, examples)
    rows, held_back = (rows_of(part)._replace(images=None) for part in (examples[count:], examples[:count]))
    ids = training.processor.encode(rows.cleaned(spec))[0]
    training.run(ids, taught[count:], device, teacher.precision, epochs)

    def judged(scorer: Scorer, cost: float) -> tuple[Judged, np.ndarray]:
        found = Predictor(scorer).score(held_back)
        is_right = agrees(problem, found.logits, taught[:count].numpy())
        return Judged(problem.confidence(found.probabilities), is_right, cost), np.array(found.details["is_unlike"])

    student, _ = judged(training.scorer(device, teacher.precision), 1.0)
    alone = Distilled(None, {}, len(ids), count, float(student.agrees.mean()), 1.0, {"teacher": 1.0})
    if not min_agreement:
        return alone
    embeddings = training.embeddings.detach().cpu()
    bag, *_ = fit_bag(
        ids, taught[count:], novelty if novelty is None else novelty[count:], training.processor, embeddings
    )
    by_bag, is_novel = judged(BagScorer(bag, training.processor), 0.0)
    links = [link._replace(confidence=np.where(is_novel, -np.inf, link.confidence)) for link in (by_bag, student)]
    weights = mistake_weights(problem, taught.numpy())[:count]
    least = cheapest_thresholds(
        links, np.full(count, 1 + TEACHER_COST), weights, mistakes_allowed(count, min_agreement)
    )
    thresholds = dict(zip(("bag", "student"), least, strict=True))
    is_open, mistakes, shares = np.ones(count, bool), 0, {}
    for name, link in zip(thresholds, links, strict=True):
        answers = is_open & (link.confidence >= thresholds[name])
        shares[name], is_open = float(answers.mean()), is_open & ~answers
        mistakes += int((answers & ~link.agrees).sum())
    shares["teacher"], thresholds = float(is_open.mean()), thresholds | ({} if novelty is None else {"novelty": 0.0})
    return dataclasses.replace(alone, bag=bag, thresholds=thresholds, agreement=1 - mistakes / count, shares=shares)


def _teach(teacher: Classifier, training: StudentTraining, examples: Sequence[Example]) -> tuple[Tensor, Tensor | None]:
    """The logits and the novelty. The teacher is freed on return, before the student trains."""
    training.start_from(teacher.model)
    with tqdm(total=len(examples), unit="row", delay=2, leave=False) as bar:
        lesson = teach(teacher.links[-1], rows_of(examples).cleaned(teacher.spec), None, None, bar.update)
    point_out_problems(lesson.problems, examples)
    order = np.argsort(lesson.numbers)
    return lesson.logits[order], None if lesson.novelty is None else lesson.novelty[order]


def save_chain(
    training: StudentTraining, distilled: Distilled, teacher: LocatedModel, folder: Path, reads: Reads
) -> None:
    with replacing_files(folder, reads) as staging:
        with quiet_transformers():
            training.student.classifier.save_pretrained(staging)
        save_tokenizer(training.processor.tokenizer, staging)
        if distilled.bag is not None:
            distilled.bag.save(staging / BAG)
        if distilled.thresholds.get("student"):
            teacher.copy_to(staging / TEACHER)
        Sidecar("student", training.processor.spec, distilled.thresholds).save(staging)
        replace_card(_card(training, distilled), folder, staging)


def _card(training: StudentTraining, distilled: Distilled) -> str:
    base = None if is_local(training.source) else training.source["name"]
    metadata = ModelCardData(
        base_model=base,
        base_model_relation=base and "finetune",
        library_name="transformers",
        pipeline_tag="text-classification",
        tags=["hf_fewprompt"],
    )
    labels = ", ".join(map(as_code, training.processor.spec.labels))
    chain = " transformers runs the student alone, and `fewprompt predict` the chain." * bool(distilled.thresholds)
    return stamped(
        f"---\n{metadata.to_yaml()}\n---\n\n# A distilled classifier\n\n"
        f"A stock sequence classifier with the labels {labels}. It reads no photos, and needs no remote code. It "
        f"learned from {distilled.training_rows:,} rows that its teacher, a few-shot hf_fewprompt model, labelled."
        f"{chain}\n\n{distilled} Agreement is not accuracy: a student repeats its teacher's mistakes.\n"
    )
