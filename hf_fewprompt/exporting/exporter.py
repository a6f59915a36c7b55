"""Exports a model to a folder that predicts without torch."""

import os
import shutil
from pathlib import Path

from ..api.loading import Loader, Model
from ..hub.located import LocatedModel
from ..hub.sidecar import Sidecar
from ..model.card_edits import replace_card, stamped
from ..model.errors import FewPromptError
from ..model.safe_folder import BAG, TEACHER, check_folder, replacing_files
from .standalone import add_code


def export(model: Model, output_dir: str | os.PathLike[str], *, int8: bool = False) -> Path:
    """Exports a model to ONNX. Of a chain, the student and the teacher each get a graph.

    The folder also gets a `handler.py`, which predicts without this package, and its `requirements.txt`.

    Args:
        model: As for `load`, or what `load` returned. It stays as it is.
        output_dir: Where to save. An earlier export there is replaced whole, but a handler or requirements that
            you wrote or edited are kept.
        int8: Quantise the text encoders, which is faster and slightly less exact.

    Returns:
        The folder, which `load` and the commands take as a model.

    Example:
        >>> import hf_fewprompt
        >>> folder = hf_fewprompt.export("out/reviews", "out/onnx")
        >>> hf_fewprompt.load(folder).spec.labels
        ('negative', 'positive')
    """
    loader, folder = Loader(model), Path(output_dir).expanduser()
    if loader.located and loader.located.kind == "onnx":
        raise FewPromptError(f"{loader.located.folder} is an export already; give the model that it was made from.")
    check_folder(folder, "onnx", loader.reads)
    with loader.on_disk() as located, replacing_files(folder, loader.reads) as staging:
        _write(located, staging, int8)
        add_code(staging)
        replace_card(_card(loader.spec.labels), folder, staging)
    return folder


def _write(located: LocatedModel, folder: Path, int8: bool) -> None:
    from .graph import write_graph

    folder.mkdir(exist_ok=True)
    if located.kind == "onnx":  # A teacher may be one already.
        located.copy_to(folder)
        return
    if located.teacher is not None:
        _write(located.teacher, folder / TEACHER, int8)
    if "bag" in located.links:
        shutil.copyfile(located.folder / BAG, folder / BAG)
    write_graph(located, folder, int8)
    Sidecar("onnx", located.own_spec, located.links).save(folder)


def _card(labels: tuple[str, ...]) -> str:
    from huggingface_hub import ModelCardData

    from ..hub.card import as_code

    metadata = ModelCardData(library_name="onnx", pipeline_tag="text-classification", tags=["hf_fewprompt"])
    return stamped(
        f"---\n{metadata.to_yaml()}\n---\n\n# An exported classifier\n\n"
        f"An ONNX graph with the labels {', '.join(map(as_code, labels))}, in the order of its logits. "
        "Give this folder or repository as the model to `fewprompt predict` or `hf_fewprompt.load`.\n\n"
        "It also runs by itself, as an Inference Endpoints handler. After `pip install -r requirements.txt`, "
        "in this folder:\n\n"
        "```python\nfrom handler import EndpointHandler\n\n"
        'print(EndpointHandler()({"inputs": ["A text."], "parameters": {"whole_rows": True}}))\n```\n'
    )
