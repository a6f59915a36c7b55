"""Chooses how long texts are cut and pooled, on dev sentences that are buried in neutral description."""

import argparse
import json
import random
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from hf_fewprompt import FewPromptModel, fit
from hf_fewprompt.model.encoding import batches_by_length
from hf_fewprompt.model.problem import SINGLE_LABEL
from hf_fewprompt.model.task_spec import Rules, TaskSpec
from hf_fewprompt.model.windows import Windows, sum_by_row

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results" / "long-texts-dev.jsonl"
LEANS, POWERS = (0, 1, 1.5, 2, 3), (2, 4, 8)
# Model-written, and meant to hold no opinion.
DESCRIPTIONS = (
    "We went to the evening showing on a Thursday. The cinema is on the second floor of a shopping centre. Tickets are "
    "sold online and at the desk. The film runs for about two hours. It was shot in three countries. The story is set "
    "in a port town. There are subtitles in two scenes. We sat in the eighth row. The credits list the locations.",
    "The disc came by post in a padded envelope. The case holds one disc and a booklet. The menu has twelve chapters. "
    "There are soundtracks in English and French. The booklet lists the cast in order of appearance. I watched it over "
    "two evenings. The player is connected to the television by a cable. The running time is printed on the back.",
    "The festival takes place every October. Screenings start at ten in the morning. This one was in the main hall. "
    "The director was born in 1961. She studied history before she went to film school. The script is based on a "
    "novel. Filming took nine weeks. The programme gives the dates of its release. Afterwards we took the tram to the "
    "station.",
)

Labelled = list[tuple[str, str]]


def sample(file: Path, count: int) -> Labelled:
    rows = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    return [(row["text"], row["label"]) for row in random.Random(0).sample(rows, count)]


def buried(rows: Labelled) -> Labelled:
    """Each text at a random place in 300 to 700 tokens of neutral sentences."""
    chance, texts = random.Random(0), []
    for text, label in rows:
        own = [f"{sentence.rstrip('.')}." for one in chance.sample(DESCRIPTIONS, 2) for sentence in one.split(". ")]
        sentences = [sentence for _ in range(chance.randint(2, 4)) for sentence in chance.sample(own, len(own))]
        sentences.insert(chance.randint(0, len(sentences)), text)
        texts.append((" ".join(filter(None, sentences)), label))
    return texts


def mixed(rows: Labelled) -> Labelled:
    """Reviews of 24 sentences, of which a run of 7 is of the other opinion."""
    chance, texts = random.Random(0), []
    for label in ["negative", "positive"] * 15:
        own, others = ([text for text, given in rows if (given == label) == agrees] for agrees in (True, False))
        sentences, place = chance.sample(own, 17), chance.randint(0, 17)
        texts.append((" ".join([*sentences[:place], *chance.sample(others, 7), *sentences[place:]]), label))
    return texts


def window_logits(model: FewPromptModel, rows: Labelled, length: int | None) -> dict[str, np.ndarray]:
    """The logits and the row of each window of at most `length` tokens of text, and each row's label."""
    spec = model.config.spec
    room = spec.room if length is None else length + (spec.aspect_room or [0])[0]
    ids, windows = model.processor.tokenize([text for text, _ in rows]), Windows(replace(spec, room=room))
    owners, pieces = zip(*((n, piece) for n, row in enumerate(ids) for piece in windows.split(row)), strict=True)
    logits = np.zeros((len(pieces), len(spec.labels)), np.float32)
    with model.evaluating("auto"):
        for batch in batches_by_length(list(map(len, pieces))):
            logits[batch] = model(**model.processor.pad([pieces[n] for n in batch])).logits.float().numpy()
    return {"logits": logits, "owners": np.array(owners), "labels": np.array([spec.labels.index(y) for _, y in rows])}


def accuracy(rules: Rules, logits: np.ndarray, owners: np.ndarray, labels: np.ndarray) -> float:
    weights = Windows(TaskSpec((), SINGLE_LABEL, (), rules, {}, 0, 0)).weights(logits, owners)
    return round(100 * float(np.mean(sum_by_row(weights * logits, owners).argmax(1) == labels)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_texts", description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work-dir", type=Path, required=True, help="keeps the windows' logits between runs")
    arguments = parser.parse_args()
    sentences, articles = arguments.data_dir / "sst2" / "dev.jsonl", arguments.data_dir / "bbc_news"
    reviews = cache(lambda: fit(ROOT / "examples" / "data" / "train.csv").merge_and_unload())
    news = cache(lambda: fit(articles / "train_0.jsonl", backbone="intfloat/e5-small-v2", tuning="prompt"))
    tasks = {
        "buried": (reviews, buried(sample(sentences, 80)), (None, 48)),
        "mixed": (reviews, mixed(sample(sentences, 800)), (None, 48)),
        "bbc_news": (news, sample(articles / "dev.jsonl", 200), (None,)),
    }
    results = []
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    for task, (model, rows, lengths) in tasks.items():
        for length in lengths:
            if not (file := arguments.work_dir / f"{task}-{length}.npz").exists():
                np.savez(file, **window_logits(model(), rows, length))
            for power in POWERS:
                found = {lean: accuracy(Rules(plain_lean=lean, lean_power=power), **np.load(file)) for lean in LEANS}
                run = {"task": task, "rows": len(rows), "window": length, "lean_power": power}
                results.append(json.dumps(run | {"accuracy_by_plain_lean": found}) + "\n")
    RESULTS.write_text("".join(results))
    print(*results, sep="")


if __name__ == "__main__":
    main()
