"""Trains a prompt model on texts with `FewPromptTrainer`.

python examples/run_text_classification.py --train_file examples/data/train.csv \\
    --validation_file examples/data/test.csv --output_dir out/text
"""

from arguments import DataArguments, ModelArguments
from transformers import HfArgumentParser, set_seed

from hf_fewprompt import FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments


def main() -> None:
    parser = HfArgumentParser([ModelArguments, DataArguments, FewPromptTrainingArguments])
    model_args, data_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)
    splits = data_args.load()
    model = FewPromptModel.from_backbone(labels=sorted(set(splits["train"]["label"])), **vars(model_args))

    trainer = FewPromptTrainer(
        model, training_args, train_dataset=splits["train"], eval_dataset=splits.get("validation")
    )
    trainer.train(resume_from_checkpoint=training_args.resume_from_checkpoint)
    if "validation" in splits:
        trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_model()


if __name__ == "__main__":
    main()
