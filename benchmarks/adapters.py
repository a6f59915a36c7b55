"""The size of a light checkpoint with every module, and the memory of three adapters against one.

python -m benchmarks.adapters
"""

import gc
import tempfile
from pathlib import Path

import psutil

from hf_fewprompt import FewPromptModel

EVERY_SLOT = "{soft:2} {image:5} {sep} {adaptive:4} {text} {soft:1} {aspect} was {mask}."


def tensor_bytes(model: FewPromptModel) -> int:
    modules = [
        model,
        *(adapter[part] for adapter in model.resting_adapters.values() for part in ("language_model", "prompt")),
    ]
    return sum({p.data_ptr(): p.nbytes for module in modules for p in module.parameters()}.values())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        labels = ["negative", "neutral", "positive"]
        FewPromptModel.from_backbone("FacebookAI/roberta-base", labels, template=EVERY_SLOT).save_pretrained(folder)
        print(f"Light weights: {Path(folder, 'model.safetensors').stat().st_size / 1e6:.1f} MB")
        model, sizes = FewPromptModel.from_pretrained(folder), []
        for names in ([], ["second", "third"]):
            for name in names:
                model.load_adapter(folder, name)
                model.set_adapter(name)
            model.predict(["Worth every penny."])
            gc.collect()
            sizes.append((tensor_bytes(model), psutil.Process().memory_info().rss))
    tensors, resident = (three / one for one, three in zip(*sizes, strict=True))
    print(f"Three adapters against one: {tensors:.2f}× in tensors, {resident:.2f}× in resident memory")


if __name__ == "__main__":
    main()
