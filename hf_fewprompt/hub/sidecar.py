"""What an export or a student records about its task, since it has no `FewPromptConfig`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Literal, NamedTuple, Self

from ..model.errors import FewPromptError
from ..model.safe_folder import SIDECAR, TOKENIZER
from ..model.task_spec import FORMAT_VERSION, TaskSpec, check_format
from .migration import migrated_spec

Kind = Literal["fewprompt", "student", "onnx"]


class Sidecar(NamedTuple):
    kind: Kind
    spec: TaskSpec
    # The least confidence at which the "bag" and the "student" of a chain answer. With "novelty", the bag passes the
    # rows that may be out of scope to the teacher.
    links: dict[str, float]

    def save(self, folder: Path) -> None:
        saved = {"format_version": FORMAT_VERSION, "kind": self.kind, "links": self.links, **self.spec.to_dict()}
        saved["image_settings"] = self.spec.rules.image  # For programs that run the graph by themselves.
        (folder / SIDECAR).write_text(json.dumps(saved, ensure_ascii=False, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / SIDECAR).read_bytes())
            check_format(saved["format_version"])
            if saved["format_version"] < FORMAT_VERSION:
                spec = migrated_spec(saved, _token_ids(folder))
            else:
                spec = TaskSpec.from_dict({field.name: saved[field.name] for field in fields(TaskSpec)})
            return cls(saved["kind"], spec, saved.get("links", {}))
        except FewPromptError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FewPromptError(f"{folder / SIDECAR} or its tokenizer is damaged: {error!r}") from error


def _token_ids(folder: Path) -> dict[str, int]:
    tokenizer, names = (json.loads((folder / name).read_bytes()) for name in TOKENIZER)
    ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    return {"start": ids[names["cls_token"]], "sep": ids[names["sep_token"]], "pad": ids[names["pad_token"]]}
