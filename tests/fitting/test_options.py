import dataclasses
import inspect

import pytest

from hf_fewprompt import FewPromptConfig, FewPromptError, fit
from hf_fewprompt.fitting.background import negation_among
from hf_fewprompt.fitting.options import SETTINGS, FitOptions
from hf_fewprompt.fitting.task import read_task

from .. import tiny

REFUSED = {
    "Unknown settings: 'max_lenght'. Is it 'max_length'?": {"max_lenght": 64},
    "Unknown settings: 'epoch'. Is it 'epochs'?": {"epoch": 3},
    "Unknown settings: 'id2label'": {"settings": {"id2label": {}}},
    "The device 'gpu' cannot be used": {"device": "gpu"},
    "CUDA_VISIBLE_DEVICES=1": {"device": "cuda:1"},
    "precision": {"precision": "fp8"},
    "tuning": {"tuning": "adapters"},
    "dropout must be": {"dropout": 1.5},
    "give --eval-file": {"mask_fusion": "best"},
    "epochs must be a number": {"epochs": "3"},
    "batch_size must be a whole number": {"batch_size": 2.5},
}


def test_the_signature_shows_and_explains_every_option_with_its_default():
    shown = {name: found.default for name, found in inspect.signature(fit).parameters.items()}
    assert all(f"{name}: " in fit.__doc__ for name in shown)
    assert vars(FitOptions()) == {name: shown[name] for name in shown.keys() - {"train_dataset", "keep_quotes"}} | {
        "settings": {}
    }


def test_every_setting_is_a_field_of_the_config_and_reaches_it(sentence_backbone):
    assert set(SETTINGS) <= {field.name for field in dataclasses.fields(FewPromptConfig)}
    config = fit(tiny.rows(4), backbone=sentence_backbone, epochs=0, max_length=40, keep_quotes=True).config
    assert (config.max_length, config.keep_quotes) == (40, True)


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_option_is_refused_before_the_rows_are_read(message):
    with pytest.raises(FewPromptError, match=message.replace("?", r"\?")):
        fit("no such file.csv", **REFUSED[message])


def test_the_command_refuses_a_bad_setting_without_torch(python, write_jsonl):
    code = """sys.argv[0] = "fewprompt"
from hf_fewprompt.cli.main import main
assert main(["train", sys.argv[1], "--output-dir", "out", "--settings", '{"max_lenght": 9}']) == 2"""
    assert "max_length" in python(write_jsonl(tiny.rows()), code=code, without=("torch", "transformers")).stderr


@pytest.mark.parametrize(
    ("labels", "negation"),
    [
        (["Urgent", "not_urgent"], "not_urgent"),
        (["non-toxic", "toxic"], "non-toxic"),
        (["complaint", "not a complaint"], "not a complaint"),
        (["广告", "非广告"], "非广告"),
        (["refund", "other"], "other"),
        (["notes", "tables"], None),
        (["north", "fourth"], None),
        (["urgent", "not urgent", "unclear"], None),
        ({"urgent": "", "not urgent": "can wait for a week"}, None),
    ],
)
def test_a_label_that_only_negates_the_other_is_recognised(labels, negation):
    task = read_task(None, FitOptions(labels=labels))
    assert (None if (found := negation_among(task)) is None else task.labels.names[found]) == negation
