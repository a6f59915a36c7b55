"""The sizes of light checkpoints, and the memory of three adapters against one.

python -m benchmarks.adapters
"""

import gc
import tempfile
from pathlib import Path

import psutil
from torch import nn

from hf_fewprompt import FewPromptModel
from hf_fewprompt.tasks.presets import PHRASES

from .measuring import report

EVERY_SLOT = "{soft:2} {image:5} {sep} {adaptive:4} {text} {soft:1} {aspect} was {mask}."


def tensor_bytes(model: FewPromptModel) -> int:
    parts = [part for adapter in model.resting_adapters.values() for part in adapter.values()]
    modules = [model, *(part for part in parts if isinstance(part, nn.Module))]
    return sum({p.data_ptr(): p.nbytes for module in modules for p in module.parameters()}.values())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        labels = ["negative", "neutral", "positive"]
        english, weights = PHRASES["en"], {}
        for kind, options in {
            "every slot": {"template": EVERY_SLOT},
            "two readers": {"sentence_backbone": english.sentence_backbone},
        }.items():
            FewPromptModel.from_backbone(english.backbone, labels, **options).save_pretrained(folder)  # type: ignore[arg-type]
            weights[kind] = round(Path(folder, "model.safetensors").stat().st_size / 1e6, 1)
        model, sizes = FewPromptModel.from_pretrained(folder), []
        for names in ([], ["second", "third"]):
            for name in names:
                model.load_adapter(folder, name)
                model.set_adapter(name)
            model.predict(["Worth every penny."])
            gc.collect()
            sizes.append((tensor_bytes(model), psutil.Process().memory_info().rss))
    tensors, resident = (three / one for one, three in zip(*sizes, strict=True))
    report(
        "adapters",
        {"light_mb": weights, "three_against_one": {"tensors": round(tensors, 2), "resident": round(resident, 2)}},
    )


if __name__ == "__main__":
    main()
