"""Rows that are out of scope, on the real backbones."""

import pytest

from hf_fewprompt import fit

from ..conftest import ROOT
from ..fitting.test_novelty import flagged


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "options", "ordinary"),
    [
        (
            "train.csv",
            {},
            "Brilliant!|Hate it|Top notch|Not bad at all|Two stars|Cheap and nasty.|Lovely, cheers|works fine|"
            "The plot drags, but the last act makes up for it.|We waited an hour for two cold pizzas. Never again.",
        ),
        (
            "tickets.csv",
            {"text_column": ["Subject", "Body"], "label_column": "Team", "backbone": "intfloat/e5-small-v2"},
            "overcharged again|cant sign in|parcel lost?|I need a copy of last month's bill.|my password won't work",
        ),
    ],
)
def test_real_models_flag_other_languages_and_gibberish_but_not_short_rows(file, options, ordinary):
    strays = [
        "Llegó roto y nadie contesta.",
        "Sehr gute Ware, gerne wieder.",
        "Très déçu de cet achat.",
        "包装很结实。",
    ]
    strays += ["Доставка была быстрой.", "kjsdf lkjwer oiu", "vvvvvv 8f7g6h"]
    model, ordinary = fit(ROOT / "examples" / "data" / file, **options), ordinary.split("|")
    assert flagged(model, [*strays, *ordinary]) == [True] * len(strays) + [False] * len(ordinary)
