"""What the demo shows for one text: the answer at once, and its reasons when they are ready."""

from collections.abc import Iterator

from ..inference.classifier import Classifier
from ..model.rows import Rows
from .jobs import Job, Progress
from .views import marked, plain_message, view

MAX_CHARACTERS = 50_000


def answer_text(
    classifier: Classifier, job: Job, text: str, second: str, photo: str | None
) -> Iterator[tuple[str, str]]:
    """Yields the answer's HTML and the reasons', as each changes. `second` is the aspect or the second text."""
    spec = classifier.spec
    if len(text) + len(second) > MAX_CHARACTERS:
        yield view("notice", f"This page takes up to {MAX_CHARACTERS:,} characters."), ""
        return
    yield view("busy", "Reading the text…"), ""
    rows = Rows([text], [second] if second.strip() or spec.reads_pairs else None, [photo] if photo else None)
    (answer,) = classifier.classify(rows, progress=job.report)
    warning = plain_message(answer["warning"], photo) if "warning" in answer else ""
    if answer.get("prediction") is None and answer.get("aspects") is None:
        yield view("notice", warning), ""
        return
    notice = view("notice", warning + " The answer uses the text alone." * (repr(photo) in answer.get("warning", "")))
    if "aspects" in answer:
        spans = [(aspect["start"], aspect["end"], "most") for aspect in answer["aspects"]]
        yield notice + view("aspects", answer["aspects"], marked(text, spans)), ""
        return
    labels = list(map(str, answer["prediction"] if spec.is_multi_label else [answer["prediction"]]))
    labels.sort(key=lambda label: -answer["scores"][label])
    verdict = notice + view("verdict", spec, labels, answer)

    def explain(progress: Progress) -> tuple[str, str]:
        (explained,) = classifier.classify(rows, explain=True, progress=progress)
        texts, words = {"text": text, **({"text_pair": second} if spec.reads_pairs else {})}, {}
        for label in labels:
            own = [reason for reason in explained["reasons"] if reason.get("label", label) == label]
            marks = [(r, "most" if 2 * r["weight"] >= own[0]["weight"] else "some") for r in own]
            words[label] = [
                marked(typed, [(r["start"], r["end"], mark) for r, mark in marks if r.get("in", "text") == role])
                for role, typed in texts.items()
                if own
            ]
        return verdict, view("reasons", spec, words, explained["readers"], classifier.plain_prompt(rows))

    yield from job.watch(explain, lambda: (verdict, view("busy", "Finding the words that counted…")))
