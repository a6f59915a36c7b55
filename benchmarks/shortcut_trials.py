"""The dev runs behind the bag of tokens, the exits and the other settings of `--fast`.

    python -m benchmarks.shortcut_trials [--data-dir DATA --work-dir WORK] [--tasks ...]

Each task's default model reads its dev and unlabelled rows once, as `--fast` has it do, and WORK keeps their states.
Every variant learns from those, and is played on the rows that were held back. Without the folders, it prints the
committed results.
"""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import hf_fewprompt
from hf_fewprompt.fitting import stopping
from hf_fewprompt.inference import bag_fitting, exits, fast, shortcut_fitting
from hf_fewprompt.inference.bag import BagScorer
from hf_fewprompt.inference.chain import agrees
from hf_fewprompt.inference.exits import Place, Seen
from hf_fewprompt.inference.shortcut_fitting import ShortcutFitter
from hf_fewprompt.inference.shortcuts import Shortcuts
from hf_fewprompt.inference.teaching import Lesson
from hf_fewprompt.model.encoding import padded
from hf_fewprompt.model.modeling_fewprompt import TorchScorer
from hf_fewprompt.model.readers import Exit
from hf_fewprompt.model.rows import Rows

from .data import read_rows
from .frozen import cached
from .measuring import RESULTS
from .speed_report import LARGE_FILE_ROWS

FILE = RESULTS / "shortcut-trials.json"
TASKS = ("sst2", "ag_news", "eprstmt", "banking77", "subj", "trec", "emotion_ekman", "go_emotions", "tnews")
REGRETS = {"0.03 points each (the default)": stopping.REGRET_OF_AN_EXIT, "0.1 points each": 0.001}
Results = dict[str, dict[str, list[float]]]  # By line, and then by task.


class Variant(NamedTuple):
    constants: Sequence[tuple[object, str, object]] = ()
    keeps: Callable[[Place], bool] = lambda place: True
    mistakes: float = fast.MISTAKES[0]
    uses_bag: bool = True


def setting(module: object, name: str, value: object) -> Variant:
    return Variant([(module, name, value)])


VARIANTS = {
    "The defaults": Variant(),
    "No bag of tokens": Variant(uses_bag=False),
    "No exits": Variant(keeps=lambda place: False),
    "No exits from the prompt reader": Variant(keeps=lambda place: place[0] != "prompt"),
    "No correction at the sentence reader's end": setting(exits, "PENALTY_AT_THE_END", 1e9),
    "No exit at eleven twelfths": setting(exits, "DEPTHS", exits.DEPTHS[:-1]),
    **{f"The bag's penalty is {value}": setting(bag_fitting, "PENALTY", value) for value in (0.1, 1)},
    **{f"The tokens' own share is {value}": setting(bag_fitting, "OWN_SHARE", value) for value in (0.2, 1.5)},
    **{f"An exit's penalty is {value}": setting(exits, "PENALTY", value) for value in (0.01, 0.3)},
    **{f"The correction's penalty is {value}": setting(exits, "PENALTY_AT_THE_END", value) for value in (0.3, 3)},
    **{
        f"The bag passes on a chance of {1 - value:.0%} for a flag": setting(bag_fitting, "NOVELTY_QUANTILE", value)
        for value in (0.98, 0.99)
    },
    "One mistake is set aside for each link": setting(shortcut_fitting, "SET_ASIDE", 1),
    **{f"Mistakes on {value:.1%} of rows": Variant(mistakes=value) for value in (0.016, 0.03)},
}


class Recorded(NamedTuple):
    taught: tuple[Lesson, dict[Place, Seen]]
    held_back: tuple[Lesson, dict[Place, Seen]]
    answers: np.ndarray  # The default's logits for the rows held back, in the order of their lesson.
    changed: float  # The share of answers that int8 changes.


def texts_of(folder: Path) -> list[str]:
    return [row["text"] for name in ("dev", "unlabeled") for row in read_rows(folder / f"{name}.jsonl")]


def record(classifier: Any, texts: Sequence[str]) -> tuple[object, ...]:
    rows = fast.draw_rows(classifier, LARGE_FILE_ROWS, lambda places: Rows(texts[: len(places)]))
    search = fast.Search(classifier.scorer, rows, None, lambda count: None)
    watched, changed = search.teacher()
    taught, held_back = (
        watched.record(own, "auto", None, search.progress) for own in (search.taught, search.held_back)
    )
    return taught, held_back, search.answers.logits[held_back[0].numbers], changed if changed < 1 else 0.0


def play(
    scorer: TorchScorer, rows: Recorded, ways_out: Mapping[Place, Exit], bag: Shortcuts | None = None
) -> list[float]:
    """In percent: the work beside that of no links at all, the agreement, and the share of flags that are kept."""
    model, problem, (lesson, seen) = scorer.model, scorer.spec.problem, rows.held_back
    logits, count = lesson.logits.numpy().copy(), len(lesson.ids)
    is_left, is_passed = np.ones(count, bool), np.zeros(count, bool)
    if bag is not None:
        found, *signs = BagScorer(bag.bag, scorer.encoder).read(padded(lesson.ids, 0), None)
        is_passed = signs[0][:, 0] > 0 if signs else is_passed
        is_left = is_passed | (problem.confidence(problem.probabilities(found)) < bag.min_confidence)
        logits[~is_left] = found[~is_left]
    tokens, work, whole, keeps_flag = np.array(list(map(len, lesson.ids))), 0, 0, is_left.copy()
    for name, encoder in model.encoders.items():
        came = np.isin(range(count), next(own.rows for place, own in seen.items() if place[0] == name))
        weights = came * tokens * encoder.config.hidden_size**2
        for layer in range(1, encoder.config.num_hidden_layers + 1):
            work, whole = work + weights[is_left].sum(), whole + weights.sum()
            if way_out := ways_out.get(place := (name, layer)):
                at, states, so_far = seen[place]
                found, skips = model.calibration(so_far + way_out(states)), exits.skips_novelty(model, place)
                leaves = (problem.margin(found) >= way_out.margin).numpy() & is_left[at] & ~(is_passed[at] & skips)
                logits[at[leaves]], is_left[at[leaves]], keeps_flag[at[leaves]] = found[leaves], False, not skips
    is_flagged, reference = lesson.is_flagged, rows.answers if bag is not None else lesson.logits.numpy()
    shares = work / whole, (agrees(problem, logits, reference) & (keeps_flag | ~is_flagged)).mean()
    return [
        *(round(100 * float(share), 2) for share in shares),
        int(keeps_flag[is_flagged].sum()),
        int(is_flagged.sum()),
    ]


def try_variant(scorer: TorchScorer, rows: Recorded, variant: Variant) -> list[float]:
    with ExitStack() as patches:
        for constant in variant.constants:
            patches.enter_context(mock.patch.object(*constant))
        fitter = ShortcutFitter(scorer, *rows.taught)
        for place in [place for place in fitter.exits if not variant.keeps(place)]:
            del fitter.exits[place], fitter.by_exit[place]
        if not variant.uses_bag:
            fitter.by_bag.confidence.fill(-np.inf)
        shortcuts = fitter.shortcuts(1 - variant.mistakes + rows.changed)
    return play(scorer, rows, shortcuts.exits, shortcuts)


def own_exits(scorer: TorchScorer, texts: Sequence[str], regret: float) -> dict[Place, Exit]:
    with mock.patch.object(stopping, "REGRET_OF_AN_EXIT", regret):
        stopping.learn_exits(scorer.model, texts, [""] * len(texts), "auto")  # type: ignore[arg-type]
    return exits.exits_of(scorer.model)


def measure(folder: Path, work: Path) -> dict[str, list[float]]:
    if not (work / "model").exists():
        hf_fewprompt.fit(folder / "train_0.jsonl", output_dir=work / "model")
    classifier, texts = hf_fewprompt.load(work / "model", device="cpu"), texts_of(folder)
    rows = Recorded(*cached(work / "recorded.pt", partial(record, classifier, texts)))
    scorer: Any = classifier.scorer
    found = {line: try_variant(scorer, rows, variant) for line, variant in VARIANTS.items()}
    for line, regret in REGRETS.items():
        found[line] = play(scorer, rows, cached(work / f"exits-{regret}.pt", partial(own_exits, scorer, texts, regret)))
    return found


def tables(results: Results) -> list[str]:
    def cells(line: str) -> list[str]:
        work, agreement, kept, flagged = zip(*results[line].values(), strict=True)
        shown = f"{geometric_mean(work):.1f}%", f"{fmean(agreement):.1f}%", f"{min(agreement):.1f}%"
        return [line, *shown, f"{sum(kept)} of {sum(flagged)}"]

    def table(title: str, lines: Mapping[str, object], width: int) -> str:
        head = [title, "Work", "Agreement", "Lowest agreement", "Flags kept"]
        return "\n".join(f"| {' | '.join(row[:width])} |" for row in (head, ["---"] * width, *map(cells, lines)))

    return [table("`--fast`", VARIANTS, 5), table("The default's exits may cost", REGRETS, 4)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--work-dir", type=Path, default=Path("out/shortcuts"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    arguments = parser.parse_args(argv)
    results: Results = json.loads(FILE.read_bytes()) if FILE.exists() else {}
    for task in arguments.tasks if arguments.data_dir else ():
        for line, found in measure(arguments.data_dir / task, arguments.work_dir / task).items():
            results.setdefault(line, {})[task] = found
        lines = ",\n".join(f"{json.dumps(line)}: {json.dumps(results[line])}" for line in (*VARIANTS, *REGRETS))
        FILE.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
    print(*tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
