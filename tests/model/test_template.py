import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt import FewPromptError
from hf_fewprompt.model.prompt_layout import lay_out
from hf_fewprompt.model.template import Segment, Template
from hf_fewprompt.tasks.presets import METHODS, preset

from .. import tiny


def test_slots_and_words_keep_their_order():
    assert Template.parse("{{x}} {Text} is { mask }.{soft:2}").segments == (
        Segment("words", words="{x} "),
        Segment("text"),
        Segment("words", words=" is "),
        Segment("mask"),
        Segment("words", words="."),
        Segment("soft", 2),
    )


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{text} is good", "no {mask}"),
        ("{mask}", "exactly one {text}"),
        ("{text} {mask} {title}", "unknown slot '{title}'"),
        ("{text.__class__} {mask}", "unknown slot"),
        ("{text} {mask} {soft}", "needs a size"),
        ("{text} {mask} {image:6}", "from 1 to 5"),
        ("{text} {mask", "unmatched"),
        (["{text}", "{mask}"], "must be a text"),
        ("\ud800 {text} {mask}", "valid Unicode"),
    ],
)
def test_a_bad_template_is_refused_by_cause(template, cause):
    with pytest.raises(FewPromptError) as error:
        Template.parse(template)
    assert cause in str(error.value)


@given(st.lists(st.sampled_from(["{", "}", "{text}", "{mask}", "soft", ":", "2", "²", " ", "é"])).map("".join))
def test_any_string_parses_or_gets_our_error(source):
    try:
        template = Template.parse(source)
    except FewPromptError:
        return
    assert template.count("text") == 1
    assert template.count("mask") >= 1


@given(st.sampled_from(METHODS), st.sampled_from(["en", "zh", "de"]), st.booleans(), st.booleans(), st.booleans())
def test_every_preset_follows_the_columns(method, language, sentiment, aspect, image):
    template = Template.parse(preset(method, language, sentiment, aspect, image).template)
    assert (bool(template.count("aspect")), bool(template.count("image"))) == (aspect, image)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_filled_template_is_tokenized_as_the_whole_sentence_would_be(make_model, family):
    model = make_model(family, template="{text} the {aspect} was {mask}.")
    tokenizer = model.processor.tokenizer
    layout = lay_out(model.config, model.batch_of(**model.processor("love it", "battery life").to(model.device)))
    ids = layout.input_ids[0].tolist()
    ids[layout.positions["mask"].item()] = tokenizer(" good", add_special_tokens=False).input_ids[0]
    assert ids == tokenizer(" love it the battery life was good.").input_ids
