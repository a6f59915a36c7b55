"""What each table compares, with the papers' own figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hf_fewprompt.tasks.presets import preset

from . import data
from .acting import checking
from .data import ASPECTS, MORE_TOPICS, OTHER_LANGUAGES, PAIRS, SENTIMENT, SEVERAL_LABELS, TOPICS, TWEETS
from .runner import System
from .systems import (
    commonest_label,
    finding_aspects,
    fine_tuning,
    from_names,
    frozen_encoder,
    ours,
    setfit_defaults,
    with_known_mix,
    with_validation,
    zero_shot_nli,
)
from .trials import with_class_mix, with_self_training

ENGLISH = SENTIMENT[1:]
SETFIT_BACKBONES = {
    "en": "sentence-transformers/all-mpnet-base-v2",
    "zh": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


@dataclass(frozen=True)
class Line:
    """`published` holds a paper's figure by task. `backbones`, by language, pins the line's own."""

    title: str
    system: System
    tasks: Sequence[str]
    published: dict[str, str] = field(default_factory=dict)
    backbones: dict[str, str] = field(default_factory=dict)
    max_samples: int = 5


def prompted(name: str, method: str, load: Any = data.few_shot, **options: Any) -> System:
    return System(name, ours, {"method": method, "start_from": "none", **options}, load)


def by_tweet_task(*figures: str) -> dict[str, str]:
    return {task: figure for task, figure in zip(TWEETS, figures, strict=True) if figure}


APRD = prompted("aprd", "aprd")
HYBRID = prompted("hybrid", "hybrid")
HYBRID_TEXT = prompted("hybrid, no photos", "hybrid", image_column="none")
AUTO = System("auto", ours, load=data.with_out_of_scope)
WITH_POOL = System("auto, unlabelled", ours, uses_unlabeled=True)
EVERY_READER = System("auto, high effort", ours, {"effort": "high"})
SETFIT = System("setfit", setfit_defaults)


def _starter_alone(tasks: Sequence[str]) -> list[Line]:
    untrained = {"epochs": 0, "image_column": "none"}
    return [
        Line("The starter alone, text only", System("starter", ours, untrained), tasks, max_samples=1),
        *(
            Line(
                f"Its {name} reader alone",
                System(f"starter, {name}", ours, {**untrained, "reader": name}),
                tasks,
                max_samples=1,
            )
            for name in ("prompt", "sentence")
        ),
    ]


DEFAULTS = [
    Line("Defaults", AUTO, SENTIMENT),
    Line("With unlabelled rows", WITH_POOL, SENTIMENT),
    *_starter_alone(SENTIMENT),
    Line("SetFit", SETFIT, SENTIMENT, backbones=SETFIT_BACKBONES),
    Line(
        f"Zero-shot NLI, on {data.NLI_SCORED_ROWS} test rows",
        System("nli", zero_shot_nli, load=data.fewer_scored),
        ENGLISH,
        backbones={"en": "facebook/bart-large-mnli"},
        max_samples=1,
    ),
]


def _with_peers(tasks: Sequence[str]) -> list[Line]:
    return [
        Line("Defaults", AUTO, tasks),
        Line("With unlabelled rows", WITH_POOL, tasks),
        Line("Frozen encoder", System("frozen encoder", frozen_encoder), tasks, backbones=SETFIT_BACKBONES),
        Line("SetFit", SETFIT, tasks, backbones=SETFIT_BACKBONES),
    ]


_XLMT = OTHER_LANGUAGES[1:]
LANGUAGES = [Line("Defaults", AUTO, _XLMT), *_starter_alone(_XLMT), _with_peers(_XLMT)[2]]
PHOTOS = [
    Line(title, system, ["mvsa_single"])
    for title, system in {
        "Defaults": AUTO,
        "With the dev set as `--eval-file`": System("auto, validated", with_validation, {}, data.labelled_pool, True),
        "Told the dev set's mix of labels": System("auto, mix", with_known_mix, {}, data.labelled_pool, True),
        "Text alone": System("auto, no photos", ours, {"image_column": "none"}),
        "Photos shuffled among the rows": System("auto, shuffled photos", ours, load=data.shuffled_photos),
        **{
            f"Its {name} reader alone": System(f"auto, {name}", ours, {"reader": name})
            for name in ("photo", "prompt", "sentence")
        },
    }.items()
]
LONG_TEXTS = [Line("Defaults", AUTO, ["bbc_news"])]
PAIR_LINES = [
    Line("Defaults", AUTO, PAIRS),
    Line("Plain fine-tuning", System("fine-tuning", fine_tuning), PAIRS),
    Line("Always the commonest label", System("commonest", commonest_label), PAIRS, max_samples=1),
]
SEVERAL_LABEL_LINES = [
    Line("Defaults", AUTO, SEVERAL_LABELS),
    Line("SetFit, one-vs-rest", SETFIT, SEVERAL_LABELS, backbones=SETFIT_BACKBONES),
]
_NAMED = ("banking77", "snips", "ag_news")
NAMES_ALONE = [Line("With unlabelled rows", System("names, unlabelled", from_names, uses_unlabeled=True), _NAMED)]
FINDING = [
    Line("Defaults", System("finding", finding_aspects), ASPECTS),
    Line("No starter", System("finding, no starter", finding_aspects, {"start_from": "none"}), ASPECTS),
]
_defaults, _, *_peers, _ = _with_peers((*MORE_TOPICS, OTHER_LANGUAGES[0]))
MORE_TASKS = [
    _defaults,
    Line(
        "No gradient descent, high effort", System("untuned", ours, {"tuning": "prompt", "effort": "high"}), ["csldcp"]
    ),
    *_peers,
    Line("SetFit", SETFIT, ["tnews"], backbones=SETFIT_BACKBONES),
]


def _with_rows(count: int) -> Line:
    """With none, four rows for each label still lend their texts, on which the scores are centred."""
    load, options = partial(data.rows_for_each_label, count=count or 4), {} if count else {"epochs": 0}
    return Line(
        str(count), System(f"{count} rows a label", ours, options, load), ("snips", "subj", "twitter17"), max_samples=2
    )


GROWTH = [_with_rows(count) for count in (0, 4, 16, 64)]
_SENTENCE_ALONE = {"en": "intfloat/e5-small-v2"}
_FEW_ROWS = ("snips", "trec", "emotion_ekman", "subj")
_WITH_POOLS = (*_FEW_ROWS, "sst5", "twitter17")
_ADAPTIVE = "{text} {adaptive:4} This is about {mask}."


def _trial(title: str, train: Any = ours, tasks: Sequence[str] = _FEW_ROWS, **options: Any) -> Line:
    """Trials are scored with every reader, so that early stopping plays no part."""
    backbones, pool = options.pop("backbones", {}), options.pop("pool", False)
    return Line(
        title,
        System(title, train, {**options, "effort": "high"}, uses_unlabeled=pool),
        tasks,
        backbones=backbones,
        max_samples=2,
    )


READER_TRIALS = [
    Line("Defaults", EVERY_READER, _FEW_ROWS, max_samples=2),
    _trial("No gradient descent", tuning="prompt"),
    _trial("R-Drop", rdrop_alpha=4.0),
    _trial("Prompt reader alone", sentence_backbone="none"),
    _trial("Prompt reader, R-Drop", sentence_backbone="none", rdrop_alpha=4.0),
    _trial("Prompt reader, adaptive layer", sentence_backbone="none", template=_ADAPTIVE),
    _trial("Sentence reader alone", backbones=_SENTENCE_ALONE),
    _trial("Sentence reader, no gradient descent", backbones=_SENTENCE_ALONE, tuning="prompt"),
    _trial("Sentence reader, R-Drop", backbones=_SENTENCE_ALONE, rdrop_alpha=4.0),
]
UNLABELED_TRIALS = [
    _trial("No unlabelled rows", ours, _WITH_POOLS),
    _trial("Discriminant", ours, _WITH_POOLS, pool=True),
    _trial("Discriminant, then the class mix", with_class_mix, _WITH_POOLS, pool=True),
    _trial("Discriminant, then self-training", with_self_training, _WITH_POOLS, pool=True),
]
METHODS = [
    Line("aprd", APRD, ("eprstmt", "sst2"), {"eprstmt": "84.7"}),
    Line("aprd, 3 epochs", prompted("aprd, 3 epochs", "aprd", epochs=3), ["tnews"]),
    Line("aprd on ALBERT", APRD, ["sst2"], {}, {"en": "albert/albert-base-v2"}, max_samples=1),
    Line("hybrid", HYBRID, TWEETS, by_tweet_task("62.83 / 54.33", "53.72 / 54.10", "65.86 / 57.42")),
    Line("hybrid, no photos", HYBRID_TEXT, ["mvsa_single"]),
]
ALL_ROWS = [
    Line(
        title,
        prompted(f"{title}, all rows", "hybrid", data.all_rows, batch_size=32, epochs=1, **more),
        ["mvsa_single"],
        backbones={"en": "distilbert/distilbert-base-uncased"},
        max_samples=1,
    )
    for title, more in {"hybrid": {}, "hybrid, no photos": {"image_column": "none"}}.items()
]


def _prompt_quality() -> list[Line]:
    """The paper gives the words and not the templates; ours asks for 很 ("very") or 不 ("not") before each."""
    published = {"开心": "75.3 83.6 84.7", "高兴": "69.9 79.5 84.4", "不错": "65.2 80.0 83.1", "还行": "52.1 77.4 82.6"}
    kinds = (("zero-shot", "pet", "", 0), ("hand-written", "pet", "", None), ("APRD", "aprd", "{adaptive:2}", None))
    lines = []
    for word, figures in published.items():
        for (kind, method, vectors, epochs), figure in zip(kinds, figures.split(), strict=True):
            options = {
                "template": f"{{mask}}{word}。{vectors}{{text}}",
                "label_words": {"Negative": "不", "Positive": "很"},
            }
            system = prompted(f"{word}, {kind}", method, epochs=epochs, **options)
            lines.append(
                Line(system.name, system, ["eprstmt"], {"eprstmt": figure}, max_samples=1 if epochs == 0 else 5)
            )
    return lines


def _fixed_lm() -> list[Line]:
    """The adaptive layer alone: no hand-written words, no R-Drop, and a frozen LM."""
    template = "{adaptive:2} {mask} {text}"
    pure = {"template": template, "tuning": "prompt", "prompt_learning_rate": 1e-3, "rdrop_alpha": 0.0}
    lines = [Line("32 rows", prompted("fixed LM", "aprd", **pure), ["eprstmt"], {"eprstmt": "about 66"})]
    for title, emoticons, figure in (("with emoticons", True, {"weibo": "over 93"}), ("emoticons removed", False, {})):
        load = partial(data.weibo, emoticons=emoticons)
        system = prompted(f"fixed LM, {title}", "aprd", load, batch_size=8, epochs=1, max_length=128, **pure)
        lines.append(Line(f"{data.WEIBO_TRAINING_ROWS:,} rows, {title}", system, ["weibo"], figure))
    return lines


def _migration() -> list[Line]:
    once = {"epochs": 1, "batch_size": 16, "max_length": 72}
    plain = System("fine-tuning, migrated", fine_tuning, once, data.mixed_corpora)
    lines = [Line("Plain fine-tuning", plain, ["eprstmt"], {"eprstmt": "65.4"}, max_samples=1)]
    for method, figure in (("pet", "86.7"), ("p-tuning", "88.3"), ("aprd", "89.2")):
        system = prompted(f"{method}, migrated", method, data.mixed_corpora, **once)
        lines.append(Line(method, system, ["eprstmt"], {"eprstmt": figure}, max_samples=1))
    return lines


def _aprd_parts() -> list[Line]:
    def line(title: str, **options: Any) -> list[Line]:
        without_vectors = options.pop("without_vectors", False)
        lines = []
        for task, language in (("eprstmt", "zh"), ("sst2", "en")):
            template = preset("aprd", language, sentiment=True, aspect=False, image=False).template
            start, _, rest = template.partition("{adaptive")
            more = {"template": start + rest.partition("} ")[2]} if without_vectors else {}
            lines.append(Line(title, prompted(f"aprd, {title}", "aprd", **options, **more), [task]))
        return lines

    return [
        Line("aprd", APRD, ("eprstmt", "sst2")),
        *line("no R-Drop", rdrop_alpha=0.0),
        *line("no adaptive layer", without_vectors=True),
        *line("neither", rdrop_alpha=0.0, without_vectors=True),
    ]


TABLES = {
    "defaults": DEFAULTS,
    "topics": _with_peers(TOPICS),
    "more-tasks": MORE_TASKS,
    "languages": LANGUAGES,
    "photos": PHOTOS,
    "long-texts": LONG_TEXTS,
    "pairs": PAIR_LINES,
    "several-labels": SEVERAL_LABEL_LINES,
    "names-alone": NAMES_ALONE,
    "finding-aspects": FINDING,
    "unlike-rows": [Line("Defaults", AUTO, ("clinc150", *TOPICS, *SENTIMENT))],
    "checked-rows": [
        Line("Defaults", System("checking", checking), ("sst2", "sst5", "twitter17", "snips"), max_samples=1)
    ],
    "effort": [
        Line(title, system, ("eprstmt", "sst2", "twitter17"), max_samples=2)
        for title, system in {"High effort": EVERY_READER, "Defaults": AUTO}.items()
    ],
    "growth": GROWTH,
    "reader-trials": READER_TRIALS,
    "unlabelled-trials": UNLABELED_TRIALS,
    "methods": METHODS,
    "all-rows": ALL_ROWS,
    "aprd-prompts": _prompt_quality(),
    "aprd-fixed-lm": _fixed_lm(),
    "aprd-migration": _migration(),
    "aprd-parts": _aprd_parts(),
}
