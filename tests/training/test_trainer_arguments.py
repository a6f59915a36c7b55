import optuna
import pytest
import torch
from datasets import Dataset
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, DataCollatorWithPadding, TrainingArguments

from hf_fewprompt import FewPromptError, FewPromptTrainer, FewPromptTrainingArguments

from .. import tiny
from .test_trainer import Gradients, with_photos

ROWS = tiny.rows(8)
TEXTS, IDS = [row["text"] for row in ROWS], torch.tensor([tiny.LABELS.index(row["label"]) for row in ROWS])


@pytest.fixture
def make_trainer(tmp_path):
    def make(model, rows=None, parts=None, **arguments):
        rows = Dataset.from_list(ROWS) if rows is None else rows
        defaults = {"bf16": False, "use_cpu": True, "save_strategy": "no", "max_steps": 1, "disable_tqdm": True}
        args = FewPromptTrainingArguments(tmp_path, **{**defaults, "max_grad_norm": 0, **arguments})
        return FewPromptTrainer(model, args, train_dataset=rows, eval_dataset=rows, **parts or {})

    return make


@pytest.mark.parametrize(("alpha", "passes"), [(0.0, 1), (4.0, 2)])
def test_labels_are_smoothed(make_model, make_trainer, alpha, passes):
    model = tiny.perturb(make_model(method="pet", dropout=0.0))
    expected = functional.cross_entropy(tiny.logits(model, TEXTS), IDS, label_smoothing=0.4).item()
    trainer = make_trainer(model, label_smoothing_factor=0.4, rdrop_alpha=alpha)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, abs=1e-5)
    assert trainer.train().training_loss == pytest.approx(passes * expected, abs=1e-5)


@pytest.mark.parametrize("steps", [1, 2])
def test_the_users_loss_replaces_ours(make_model, make_trainer, steps):
    def loss(outputs, labels, num_items_in_batch):
        return (outputs.logits[:, 0] - labels).square().sum() / num_items_in_batch

    model, gradients = tiny.perturb(make_model(method="aprd", dropout=0.0)).cpu(), Gradients()
    expected = loss(model(**model.processor(TEXTS)), IDS, 8)
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    wanted = dict(zip(trained, torch.autograd.grad(expected, list(trained.values())), strict=True))
    sizes = {"per_device_train_batch_size": 8 // steps, "gradient_accumulation_steps": steps}
    trainer = make_trainer(model, parts={"compute_loss_func": loss, "callbacks": [gradients]}, **sizes)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected.item(), rel=1e-4)
    trainer.train()
    assert all(torch.allclose(gradients.last[name], wanted[name], atol=1e-4, rtol=1e-3) for name in trained)


def test_a_search_tries_each_model_and_finds_the_lowest_loss(make_model, make_trainer, backbone):
    def model_init(trial):
        family = trial.suggest_categorical("family", ["bert", "roberta"]) if trial else "albert"
        return make_model(family, mixed=True, labels=tiny.LABELS[:: 1 if family == "bert" else -1])

    def hp_space(trial):
        return {"learning_rate": trial.suggest_categorical("learning_rate", [1e-5, 5e-3])}

    rows, grid = with_photos(ROWS), {"family": ["bert", "roberta"], "learning_rate": [1e-5, 5e-3]}
    for family in grid["family"]:
        backbone(family)  # Built during a trial, it would use up that trial's random numbers.
    trainer = make_trainer(None, rows, {"model_init": model_init}, max_steps=3)
    storage = optuna.storages.InMemoryStorage()
    search = {"backend": "optuna", "sampler": optuna.samplers.GridSampler(grid, seed=0), "storage": storage}
    best = trainer.hyperparameter_search(hp_space, n_trials=4, study_name="grid", **search)
    trials = optuna.load_study(study_name="grid", storage=storage).trials
    assert (len(trials), best.objective) == (4, min(trial.value for trial in trials))
    for trial in trials:
        fixed = optuna.trial.FixedTrial(trial.params)
        alone = make_trainer(None, rows, {"model_init": lambda: model_init(fixed)}, max_steps=3, **hp_space(fixed))  # noqa: B023
        alone.train()
        assert alone.evaluate()["eval_loss"] == pytest.approx(trial.value, abs=1e-5)


def test_a_model_from_model_init_has_its_training_in_its_card(make_model, make_trainer, tmp_path):
    trainer = make_trainer(None, parts={"model_init": lambda: make_model()}, rdrop_alpha=1.5)
    trainer.train()
    trainer.save_model()
    card = (tmp_path / "README.md").read_text()
    assert all(row in card for row in ("| labelled rows | `8` |", "| R-Drop weight | `1.5` |", "| steps | `1` |"))


@pytest.mark.parametrize("strategy", ["sequential", "group_by_length", "batch_rebalance"])
def test_stock_samplers_order_raw_rows(make_model, make_trainer, strategy):
    rows = Dataset.from_list([{"Text": "a " * words, "Label": "positive"} for words in (2, 4, 1, 3)])
    trainer = make_trainer(make_model(), rows, train_sampling_strategy=strategy)
    words = (next(iter(trainer.get_train_dataloader()))["attention_mask"].sum(1) - 2).tolist()
    assert words == ([2, 4, 1, 3] if strategy == "sequential" else [4, 3, 2, 1])


def test_an_optimizers_own_settings_are_used(make_model, make_trainer):
    parts = {"optimizer_cls_and_kwargs": (torch.optim.SGD, {"lr": 0.25, "weight_decay": 0.5})}
    groups = make_trainer(make_model(), parts=parts).create_optimizer().param_groups
    assert (0.25, 0.5) in {(group["lr"], group["weight_decay"]) for group in groups}


def test_a_learning_rate_with_nothing_to_train_is_reported(make_model, make_trainer):
    with pytest.warns(UserWarning, match="learning_rate is the language model's"):
        make_trainer(make_model(tuning="prompt"), learning_rate=0.1).create_optimizer()


@pytest.mark.parametrize(
    "arguments",
    [
        {"gradient_checkpointing": True},
        {"remove_unused_columns": True},
        {"include_num_input_tokens_seen": "all", "include_for_metrics": ["inputs", "loss"]},
        {"batch_eval_metrics": True},
        {"eval_do_concat_batches": False},
        {"auto_find_batch_size": True},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_arguments_for_memory_and_logging_change_no_result(make_model, make_trainer, arguments):
    losses = []
    for given in ({}, arguments):
        trainer = make_trainer(tiny.perturb(make_model(mixed=True)), with_photos(ROWS), max_steps=2, **given)
        trainer.train()
        losses.append(trainer.evaluate()["eval_loss"])
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


@pytest.mark.parametrize(
    ("tuning", "arguments"),
    [
        ("lora", {"neftune_noise_alpha": 5.0}),
        ("lora", {"optim": "adafactor"}),
        ("prompt", {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr": 1e-4}}),
    ],
)
def test_arguments_for_the_descent_change_the_result(make_model, make_trainer, tmp_path, tuning, arguments):
    logits = []
    for given in ({}, arguments):
        trainer = make_trainer(make_model(method="aprd", tuning=tuning), max_steps=3, **given)
        trainer.train()
        trainer.save_model()
        logits.append(tiny.logits(AutoModel.from_pretrained(tmp_path), TEXTS))
    assert 0 < (logits[0] - logits[1]).abs().max() < 10


def test_the_users_collator_gets_only_the_models_columns(make_model, tmp_path):
    model = make_model()
    tokenizer = model.processor.tokenizer
    rows = Dataset.from_dict({"text": TEXTS, "label": IDS.tolist(), **tokenizer(TEXTS)})
    parts = {"data_collator": DataCollatorWithPadding(tokenizer), "processing_class": tokenizer}
    trainer = FewPromptTrainer(model, TrainingArguments(tmp_path, use_cpu=True), **parts)
    assert trainer.predict(rows).predictions == pytest.approx(tiny.logits(model, TEXTS).numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("label_names", ["stars"]), ("use_liger_kernel", True), ("fsdp", True)],
)
def test_arguments_are_refused_by_name(make_model, make_trainer, name, value):
    with pytest.raises(FewPromptError, match=name):
        make_trainer(make_model(mixed=True), **{name: value})


def test_parts_that_would_go_unused_are_refused_by_name(make_model, make_trainer, backbone):
    for name in ("label_smoothing_factor", "rdrop_alpha"):
        with pytest.raises(FewPromptError, match=name):
            make_trainer(make_model(), parts={"compute_loss_func": functional.cross_entropy}, **{name: 0.1})
    with pytest.raises(FewPromptError, match="processing_class"):
        make_trainer(make_model(), parts={"processing_class": AutoTokenizer.from_pretrained(backbone("roberta"))})
    with pytest.raises(FewPromptError, match="optimizer_cls_and_kwargs"):
        make_trainer(make_model(), parts={"optimizer_cls_and_kwargs": (torch.optim.SGD, {"params": []})}).train()
