"""Arguments that the example scripts share."""

from dataclasses import dataclass, field
from pathlib import Path

from datasets import DatasetDict, load_dataset


@dataclass
class DataArguments:
    train_file: str | None = field(default=None, metadata={"help": "A CSV or JSON Lines file."})
    validation_file: str | None = field(default=None, metadata={"help": "A file of the same kind, to evaluate on."})
    dataset_name: str | None = field(default=None, metadata={"help": "A Hub data set, in place of the files."})
    dataset_config_name: str | None = field(default=None, metadata={"help": "Its subset."})
    text_column: str = "text"
    label_column: str = "label"

    def load(self) -> DatasetDict:
        """The splits, with the columns `text` and `label`, and with each label as its name."""
        if self.dataset_name:
            splits = load_dataset(self.dataset_name, self.dataset_config_name)
        elif self.train_file:
            files = {"train": self.train_file, **({"validation": self.validation_file} if self.validation_file else {})}
            is_csv = Path(self.train_file).suffix.lower() == ".csv"
            splits = (
                load_dataset("csv", data_files=files, na_filter=False)
                if is_csv
                else load_dataset("json", data_files=files)
            )
        else:
            raise SystemExit("Give --train_file or --dataset_name.")
        named = DatasetDict()
        for split in splits.keys() & {"train", "validation"}:
            rows = splits[split]
            name = getattr(rows.features[self.label_column], "int2str", str)
            labels = [name(label) for label in rows[self.label_column]]
            rows = rows.remove_columns(self.label_column).add_column("label", labels)
            named[split] = rows if self.text_column == "text" else rows.rename_column(self.text_column, "text")
        return named


@dataclass
class ModelArguments:
    backbone: str = field(default="FacebookAI/roberta-base", metadata={"help": "A masked LM's Hub id or folder."})
    method: str = field(default="aprd", metadata={"help": "pet, p-tuning, aprd, pvlm, hybrid or auto."})
    tuning: str = field(default="lora", metadata={"help": "prompt, lora or full."})
    template: str | None = field(default=None, metadata={"help": "A template in place of the method's."})
