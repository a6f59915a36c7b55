import math

import pytest
import torch
from datasets import ClassLabel, Dataset, Image
from transformers import AutoModel, DataCollatorWithPadding, TrainerCallback, TrainingArguments

from hf_fewprompt import FewPromptCollator, FewPromptError, FewPromptTrainer, FewPromptTrainingArguments
from hf_fewprompt.training.collator import targets
from hf_fewprompt.training.photos import chances_of_showing
from hf_fewprompt.training.sampler import SimilarLengthSampler

from .. import tiny


@pytest.fixture
def make_trainer(tmp_path):
    def make(model, rows=None, callbacks=None, **arguments):
        rows = Dataset.from_list(tiny.rows()) if rows is None else rows
        defaults = {
            "output_dir": tmp_path,
            "bf16": False,
            "save_strategy": "no",
            "num_train_epochs": 1,
            "disable_tqdm": True,
        }
        args = FewPromptTrainingArguments(**{**defaults, **arguments})
        args._n_gpu = min(args.n_gpu, 1)
        return FewPromptTrainer(model, args, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)

    return make


def with_photos(rows):
    photos = [tiny.photo("red" if row["label"] == "negative" else "blue", seed) for seed, row in enumerate(rows)]
    columns = {
        "text": [row["text"] for row in rows],
        "label": [row["label"] for row in rows],
        "aspect": ["screen"] * len(rows),
    }
    return Dataset.from_dict({**columns, "image": photos}).cast_column("image", Image())


class Gradients(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.last = {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_loss_is_equation_21_of_two_different_passes(make_model, make_trainer, family):
    model = make_model(family, method="aprd").train()
    trainer, seen = make_trainer(model), []
    batch = {name: tensor.to(model.device) for name, tensor in trainer.data_collator(tiny.rows(4)).items()}
    model.register_forward_hook(lambda module, inputs, output: seen.append(output.logits.softmax(-1).tolist()))
    loss = trainer.compute_loss(model, batch).item()

    (both_passes,) = seen
    likelihood = divergence = 0
    for p, q, label in zip(both_passes[:4], both_passes[4:], batch["labels"].tolist(), strict=True):
        likelihood -= math.log(p[label]) + math.log(q[label])
        divergence += sum(a * math.log(a / b) + b * math.log(b / a) for a, b in zip(p, q, strict=True))
    assert divergence > 1e-4
    assert loss == pytest.approx((likelihood + 4 / 2 * divergence) / 4, abs=1e-4)


def test_a_batch_of_long_texts_runs_in_pieces_with_the_same_gradient(make_model, make_trainer, monkeypatch):
    rows = Dataset.from_list([{**row, "text": row["text"] + " a" * 15 * n} for n, row in enumerate(tiny.rows(8))])
    found, passes = [Gradients(), Gradients()], []
    for gradients in found:
        model = tiny.perturb(make_model(method="aprd", dropout=0.0)).cpu()
        model.register_forward_hook(lambda module, inputs, output: passes.append(len(output.logits)))
        make_trainer(model, rows, [gradients], max_steps=1, max_grad_norm=0, use_cpu=True).train()
        monkeypatch.setattr("hf_fewprompt.training.piecewise.pieces_by_length", lambda lengths, limit: [[]])
    assert (sum(passes[:-1]), passes[-1], len(passes) > 2) == (16, 16, True)
    assert all(
        torch.allclose(found[0].last[name], whole, atol=1e-5, rtol=1e-3) for name, whole in found[1].last.items()
    )


def test_accumulation_gives_the_gradients_of_one_large_batch(make_model, make_trainer):
    found = []
    for size, steps in ((8, 1), (4, 2), (2, 4)):
        found.append(Gradients())
        model = tiny.perturb(make_model(method="aprd", dropout=0.0))
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps, "max_grad_norm": 0}
        make_trainer(model, callbacks=found[-1:], max_steps=1, **options).train()
    for split in found[1:]:
        assert all(
            torch.allclose(split.last[name], whole, atol=1e-5, rtol=1e-3) for name, whole in found[0].last.items()
        )


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("tuning", ["prompt", "lora", "full"])
def test_gradients_reach_every_trained_tensor_and_no_frozen_one(make_model, make_trainer, family, tuning):
    model, gradients = (
        tiny.perturb(make_model(family, mixed=True, tuning=tuning, adaptive_attention="bilinear")),
        Gradients(),
    )
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    make_trainer(model, with_photos(tiny.rows(8)), [gradients], max_steps=2, rdrop_alpha=1.0).train()
    trained = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert gradients.last.keys() == trained
    # A key's bias shifts all of a query's scores alike, so its gradient is zero in theory.
    assert all(
        gradient.any() for name, gradient in gradients.last.items() if not name.endswith(("key.bias", "k_lin.bias"))
    )
    outside_prompt = {".lora_" in name for name in trained if not name.startswith("prompt.")}
    assert outside_prompt == {"prompt": set(), "lora": {True}, "full": {False}}[tuning]
    frozen = before.keys() - trained - model.all_tied_weights_keys.keys()
    assert all(torch.equal(model.state_dict()[name], before[name]) for name in frozen)


def test_lm_prompt_and_labels_each_have_their_rate(make_model, make_trainer):
    model = make_model(method="aprd")
    optimizer = make_trainer(
        model, learning_rate=0.1, prompt_learning_rate=0.2, label_learning_rate=0.3
    ).create_optimizer()
    rates = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
    for part, rate in ((model.language_model, 0.1), (model.prompt.adaptive, 0.2), (model.prompt.verbalizer, 0.3)):
        assert {rates[p] for p in part.parameters() if p.requires_grad} == {rate}


def test_a_frozen_backbone_sees_each_photo_once(make_model, make_trainer):
    model, seen = make_model(mixed=True, rdrop_alpha=4.0), []
    model.image_model.timm_model.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    trainer = make_trainer(model, with_photos(tiny.rows(8)), num_train_epochs=3)
    trainer.train()
    assert sum(seen) == 2 * 8  # Once as training rows, and once as validation rows.


def test_a_trained_image_backbone_keeps_its_batch_norm_statistics(make_model, make_trainer):
    model = make_model(mixed=True, train_image_backbone=True)
    before = {name: tensor.clone() for name, tensor in model.image_model.state_dict().items()}
    make_trainer(tiny.perturb(model.prompt) and model, with_photos(tiny.rows(8)), num_train_epochs=2).train()
    moved = {name for name, tensor in model.image_model.state_dict().items() if not torch.equal(tensor, before[name])}
    assert moved
    assert not any("running" in name for name in moved)


def test_every_label_shows_photos_equally_often():
    labels = torch.tensor([0] * 10 + [1] * 5)
    has_photo = torch.tensor([True] * 10 + [True] + [False] * 4)
    assert (chances_of_showing(has_photo, labels, 2, dropout=0.5) * torch.tensor([1, 0.2])).tolist() == pytest.approx(
        [0.1, 0.1]
    )


def test_skewed_labels_are_not_learned_as_a_lean(make_model, make_trainer):
    rows = Dataset.from_dict({"text": ["a"] * 16, "label": ["negative"] * 14 + ["positive"] * 2})
    options = {"per_device_train_batch_size": 16, "num_train_epochs": 60, "label_learning_rate": 0.01}
    for balance, share in ((True, 0.5), (False, 2 / 16)):
        model = make_model(tuning="prompt", dropout=0.0)
        make_trainer(model, rows, balance_labels=balance, **options).train()
        assert model.predict_proba(["a"], precision="fp32")[0, 1] == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("tuning", ["prompt", "lora", "full"])
def test_resuming_matches_an_unbroken_run(make_model, make_trainer, tmp_path, tuning):
    rows, options = with_photos(tiny.rows(12)), {"num_train_epochs": 2, "per_device_train_batch_size": 4}
    unbroken, resumed = (make_model(mixed=True, tuning=tuning, rdrop_alpha=4.0) for _ in range(2))
    make_trainer(unbroken, rows, save_strategy="steps", save_steps=4, **options).train()
    make_trainer(resumed, rows, **options).train(resume_from_checkpoint=str(tmp_path / "checkpoint-4"))
    assert all(
        torch.allclose(resumed.state_dict()[name], value, atol=1e-6) for name, value in unbroken.state_dict().items()
    )


@pytest.mark.parametrize("tuning", ["prompt", "lora", "full"])
def test_the_best_model_is_restored(make_model, make_trainer, tuning):
    model = make_model(method="aprd", tuning=tuning)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "earliness"}
    rate = {"prompt_learning_rate": 0.05} if tuning == "prompt" else {"learning_rate": 1e-3}
    trainer = make_trainer(model, num_train_epochs=3, save_strategy="epoch", eval_strategy="epoch", **best, **rate)
    trainer.compute_metrics = lambda output: {"earliness": -trainer.state.global_step}
    trainer.train()
    first, _, last, restored = (entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry)
    assert restored == pytest.approx(first, abs=1e-6)
    assert restored != pytest.approx(last, abs=1e-5)


@pytest.mark.slow
def test_two_processes_match_one(make_model, tmp_path, two_processes):
    script = tmp_path / "train.py"
    # One long row makes one process split its batch, and not the other.
    rows = [*tiny.rows(15), {"text": "a " * 100, "label": "positive"}]
    script.write_text(f"""
import os
from datasets import Dataset
from hf_fewprompt import FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments

def train(folder, batch_size):
    arguments = FewPromptTrainingArguments(
        folder, per_device_train_batch_size=batch_size, num_train_epochs=2, use_cpu=True, bf16=False, optim="sgd",
        learning_rate=0.05, prompt_learning_rate=0.05, save_strategy="no",
    )
    model = FewPromptModel.from_pretrained({str(tmp_path / "start")!r})
    trainer = FewPromptTrainer(model, arguments, train_dataset=Dataset.from_list({rows!r}))
    trainer.train()
    trainer.save_model()

if "RANK" in os.environ:
    train("two", 4)
""")
    make_model(method="aprd", dropout=0.0).save_pretrained(tmp_path / "start")
    two_processes(script)
    exec(script.read_text(), names := {})
    names["train"](tmp_path / "one", 8)
    start, one, two = (
        tiny.logits(AutoModel.from_pretrained(tmp_path / name), ["love it"]) for name in ("start", "one", "two")
    )
    assert torch.allclose(one, two, atol=1e-4)
    assert not torch.allclose(one, start, atol=1e-2)


def test_tokenized_rows_and_stock_arguments_work_too(make_model, tmp_path):
    model = make_model()
    tokenizer = model.processor.tokenizer
    rows = Dataset.from_list(
        [{**tokenizer(row["text"]), "label": tiny.LABELS.index(row["label"])} for row in tiny.rows()]
    )
    arguments = TrainingArguments(tmp_path, learning_rate=5e-3, num_train_epochs=15, save_strategy="no", use_cpu=True)
    trainer = FewPromptTrainer(model.cpu(), arguments, DataCollatorWithPadding(tokenizer), rows, rows)
    trainer.train()
    assert [trainer.evaluate()[f"eval_{name}"] for name in ("accuracy", "macro_f1", "weighted_f1")] == [1.0] * 3


def test_class_labels_are_matched_by_name(make_model, make_trainer):
    rows = Dataset.from_dict({"text": ["a", "b"], "label": [0, 1]}).cast_column(
        "label", ClassLabel(names=tiny.LABELS[::-1])
    )
    assert list(make_trainer(make_model(), rows).train_dataset["labels"]) == [1, 0]
    numbered = FewPromptCollator(make_model(labels=[2, 1]).processor)
    assert numbered([{"text": "a", "label": 1}, {"text": "a", "label": 2}])["labels"].tolist() == [1, 0]
    with pytest.raises(FewPromptError, match="label 0"):
        numbered([{"text": "a", "label": 0}])


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        ("abc", ["a; c", [0, 1], [0, 1, 1], [2], []], [[1, 0, 1], [1, 1, 0], [0, 1, 1], [0, 0, 1], [0, 0, 0]]),
        ("ab", [[0, 1], [1, 0]], [[0, 1], [1, 0]]),
        ("ab", [[0, 1], [1]], [[1, 1], [0, 1]]),
    ],
)
def test_several_labels_are_given_as_names_ids_or_flags(labels, cells, expected):
    assert targets(cells, list(labels), is_multi_label=True) == expected


def test_batches_hold_every_row_once_and_rows_of_like_length():
    lengths = [5, 100] * 16 + [50]
    sampler = SimilarLengthSampler(lengths, batch_size=4, seed=0)
    order = list(sampler)
    assert sorted(order) == list(range(33))
    assert sum(len({lengths[row] for row in order[start : start + 4]}) > 1 for start in range(0, 32, 4)) <= 2
    sampler.set_epoch(1)
    assert list(sampler) != order


def test_a_second_training_of_one_model_has_mixed_precision_too(make_model, tmp_path):
    model, was_mixed = make_model().cpu(), []
    model.prompt.register_forward_pre_hook(lambda *_: was_mixed.append(torch.is_autocast_enabled("cpu")))
    for _ in range(2):
        arguments = FewPromptTrainingArguments(tmp_path, max_steps=1, bf16=True, use_cpu=True, save_strategy="no")
        FewPromptTrainer(model, arguments, train_dataset=Dataset.from_list(tiny.rows(4))).train()
    assert was_mixed == [True, True]
