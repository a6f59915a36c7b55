"""Trains the hybrid prompt model on rows of `text`, `aspect`, `image` and `label`.

python examples/run_image_aspect_classification.py --train_file examples/data/posts_train.csv \\
    --validation_file examples/data/posts_test.csv --output_dir out/posts
"""

from dataclasses import dataclass, field
from pathlib import Path

from arguments import DataArguments, ModelArguments
from transformers import HfArgumentParser, set_seed

from hf_fewprompt import FewPromptCollator, FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments


@dataclass
class ImageModelArguments(ModelArguments):
    method: str = field(default="hybrid", metadata={"help": "pet, p-tuning, aprd, pvlm, hybrid or auto."})
    image_backbone: str | None = field(default=None, metadata={"help": "A timm model's name or folder."})
    train_image_backbone: bool = field(default=False, metadata={"help": "Train it too."})


def main() -> None:
    parser = HfArgumentParser([ImageModelArguments, DataArguments, FewPromptTrainingArguments])
    model_args, data_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)
    splits = data_args.load()
    for split, file in (("train", data_args.train_file), ("validation", data_args.validation_file)):
        if file:  # In a file, a photo's path is relative to that file.
            paths = [str(Path(file).parent / image) if image else "" for image in splits[split]["image"]]
            splits[split] = splits[split].remove_columns("image").add_column("image", paths)
    model = FewPromptModel.from_backbone(
        labels=sorted(set(splits["train"]["label"])),
        aspect="aspect" in splits["train"].column_names,
        image=True,
        **vars(model_args),
    )

    trainer = FewPromptTrainer(
        model,
        training_args,
        data_collator=FewPromptCollator(model.processor),
        train_dataset=splits["train"],
        eval_dataset=splits.get("validation"),
    )
    trainer.train(resume_from_checkpoint=training_args.resume_from_checkpoint)
    if "validation" in splits:
        trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_model()


if __name__ == "__main__":
    main()
