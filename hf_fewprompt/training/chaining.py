"""Builds a chain: a bag of tokens and a student learn from a teacher, and hand it the rows that they are unsure of."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import ModelCardData

from ..api.loading import Loader
from ..data.examples import Example
from ..estimators.chaining import Judged, cheapest_thresholds
from ..hub.card import as_code
from ..hub.located import LocatedModel
from ..hub.sidecar import Sidecar
from ..inference.bag import Bag, BagScorer
from ..inference.classifier import Classifier
from ..inference.sources import rows_of, score_examples
from ..model.backbones import is_local, quiet_transformers
from ..model.card_edits import replace_card, stamped
from ..model.checkpoints import choose_device, save_tokenizer
from ..model.predictor import Predictor, Scorer
from ..model.safe_folder import BAG, TEACHER, Reads, replacing_files
from .bag import fit_bag
from .distillation import StudentTraining

logger = logging.getLogger(__name__)

HELD_BACK_SHARE, MAX_HELD_BACK = 0.2, 1000
LEAST_PROBABILITY = 1e-6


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
    taught = _teach(teacher.load(), training, examples)
    chances = torch.from_numpy(taught[count:]).clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    logits = chances.logit() if spec.is_multi_label else chances.log()
    rows, held_back = (rows_of(part)._replace(images=None) for part in (examples[count:], examples[:count]))
    ids = training.processor.encode(rows.cleaned(spec))[0]
    training.run(ids, logits, device, teacher.precision, epochs)

    def judged(scorer: Scorer) -> Judged:
        found = Predictor(scorer).score(held_back).probabilities
        agrees = problem.decide(found) == problem.decide(taught[:count])
        return Judged(problem.confidence(found), agrees.reshape(count, -1).all(1))

    student = training.scorer(device, teacher.precision)
    links, bag, thresholds = {"student": judged(student)}, None, {}
    if min_agreement:
        embeddings = student.student.classifier.get_input_embeddings().get_parameter("weight")
        bag = fit_bag(ids, logits, embeddings.cpu(), problem)
        links = {"bag": judged(BagScorer(bag, training.processor)), **links}
        thresholds = cheapest_thresholds(links["bag"], links["student"], min_agreement)
    is_open, mistakes, shares = np.ones(count, bool), 0, {}
    for name, least in thresholds.items():
        answers = is_open & (links[name].confidence >= least)
        shares[name], is_open = float(answers.mean()), is_open & ~answers
        mistakes += int((answers & ~links[name].agrees).sum())
    shares["teacher"], alone = float(is_open.mean()), float(links["student"].agrees.mean())
    return Distilled(
        bag if "bag" in thresholds else None, thresholds, len(ids), count, alone, 1 - mistakes / count, shares
    )


def _teach(teacher: Classifier, training: StudentTraining, examples: Sequence[Example]) -> np.ndarray:
    """The teacher is freed on return, before the student trains."""
    training.start_from(teacher.model)
    return score_examples(teacher, examples).probabilities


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
