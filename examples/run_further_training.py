"""Trains a downloaded checkpoint further, with the stock `Trainer` and without hf_fewprompt.

python examples/run_further_training.py --checkpoint me/reviews --train_file examples/data/train.csv \\
    --learning_rate 1e-4 --output_dir out/further
"""

from dataclasses import dataclass, field

from arguments import DataArguments
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class CheckpointArguments:
    checkpoint: str = field(metadata={"help": "An hf_fewprompt model's Hub id or folder. Its code is run."})


def main() -> None:
    parser = HfArgumentParser([CheckpointArguments, DataArguments, TrainingArguments])
    model_args, data_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)
    model = AutoModelForSequenceClassification.from_pretrained(model_args.checkpoint, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(model_args.checkpoint, trust_remote_code=True)

    def encode(row: dict) -> dict:
        # The model adds the template, and cuts the text to fit it.
        return {**tokenizer(row["text"], row.get("aspect") or None), "labels": model.config.label2id[row["label"]]}

    splits = {name: rows.map(encode, remove_columns=rows.column_names) for name, rows in data_args.load().items()}
    trainer = Trainer(
        model,
        training_args,
        data_collator=DataCollatorWithPadding(tokenizer),
        train_dataset=splits["train"],
        eval_dataset=splits.get("validation"),
        compute_metrics=lambda output: {"accuracy": float((output.predictions.argmax(-1) == output.label_ids).mean())},
    )
    trainer.train(resume_from_checkpoint=training_args.resume_from_checkpoint)
    if "validation" in splits:
        trainer.log_metrics("eval", trainer.evaluate())
    model.config.training_summary.pop("scores", None)  # The card must not credit these weights with the old scores.
    model.save_pretrained(training_args.output_dir, is_main_process=trainer.is_world_process_zero())
    if training_args.push_to_hub and trainer.is_world_process_zero():
        model.push_to_hub(trainer.hub_model_id)


if __name__ == "__main__":
    main()
