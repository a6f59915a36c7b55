"""Classifies with the export in this folder, in the convention of Hugging Face Inference Endpoints.

It needs only what requirements.txt lists. If you edit either file, a later export leaves it as it is.
"""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

FOLDER = Path(__file__).absolute().parent
# The code gets a name of its own, so that it clashes neither with hf_fewprompt nor with another export's.
_PACKAGE = f"fewprompt_code_{os.urandom(8).hex()}"


def carried(module: str) -> ModuleType:
    """A module of the code in this folder, such as "model.errors"."""
    if _PACKAGE not in sys.modules:
        spec = ModuleSpec(_PACKAGE, None)
        spec.submodule_search_locations = [str(FOLDER / "fewprompt_code")]
        sys.modules[_PACKAGE] = module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{module}")


class EndpointHandler:
    """Answers requests as `fewprompt predict` answers rows.

    Args:
        path: The export's folder. By default, the one that holds this file.
        effort: "low", "auto" or "high". By default, the model's own.

    Example:
        handler = EndpointHandler()
        handler({"inputs": ["Worth every penny."], "parameters": {"top_k": 1}})
    """

    def __init__(self, path: str | os.PathLike[str] = "", effort: str | None = None) -> None:
        self.predictor = carried("inference.endpoint").load_export(Path(path or FOLDER), effort)
        self.respond = carried("inference.protocol").respond

    def __call__(self, data: dict[str, object]) -> list[object]:
        """For each of the "inputs", its labels and scores, or with the parameter "whole_rows", its whole answer.

        A bad request raises a `ValueError` that names the cause. No path is opened, and no URL is fetched.
        """
        return self.respond(self.predictor, data)
