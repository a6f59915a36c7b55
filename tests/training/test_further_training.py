import pytest
from transformers import AutoModel, Trainer, TrainingArguments

from hf_fewprompt import FewPromptError, FewPromptTrainer

from ..fitting.test_finder import reviews

TEXTS = ["i feel the screen and love love"]


@pytest.fixture(scope="module")
def finder(quick_fit, tmp_path_factory):
    quick_fit(reviews(24), find_aspects=True, epochs=1, output_dir=(folder := tmp_path_factory.mktemp("finder")))
    return folder


def train(trainer_class, model, folder):
    rows = [{**model.processor.tokenizer(TEXTS[0], "screen"), "labels": 1}]
    arguments = TrainingArguments(folder, max_steps=1, use_cpu=True, save_strategy="no")
    trainer = trainer_class(model, arguments, train_dataset=rows)
    trainer.train()
    trainer.save_model()


@pytest.mark.parametrize("trainer_class", [Trainer, FewPromptTrainer])
def test_training_the_encoder_switches_the_finder_off_and_says_so(finder, tmp_path, trainer_class):
    model = AutoModel.from_pretrained(finder)
    assert model.find_aspects(TEXTS)[0] is not None
    with pytest.warns(UserWarning, match="stops finding aspects"):
        train(trainer_class, model, tmp_path)
    for trained in (model, AutoModel.from_pretrained(tmp_path)):
        with pytest.raises(FewPromptError, match="find"):
            trained.find_aspects(TEXTS)
        assert trained.predict_proba(TEXTS, aspects=["screen"]).shape == (1, 2)


def test_the_finder_outlives_training_that_leaves_the_encoder_alone(finder, tmp_path):
    model = AutoModel.from_pretrained(finder)
    before = [aspect["term"] for aspect in model.find_aspects(TEXTS)[0]]
    model.language_model.requires_grad_(False)
    train(Trainer, model, tmp_path)
    assert [aspect["term"] for aspect in AutoModel.from_pretrained(tmp_path).find_aspects(TEXTS)[0]] == before
