"""The package's structure: who may import whom, and how much travels with a checkpoint."""

import ast
import graphlib
from pathlib import Path

import hf_fewprompt
from hf_fewprompt.model.safe_folder import code_files

PACKAGE = Path(hf_fewprompt.__file__).parent
# Each line imports only from itself and from those above it.
LAYERS = ["model", "data estimators", "tasks evaluation", "hub", "inference", "api", "training exporting", "fitting"]
LAYERS += ["labelling", "apps scikit_learn spark", "cli", "__main__"]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
FILES = {
    file.relative_to(PACKAGE).with_suffix("").parts: file for file in PACKAGE.rglob("*.py") if file.stem != "__init__"
}


def imports_of(module):
    """Wherever they stand: late ones and those for type checking count too."""
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
            yield from (name for name in (base, *((*base, alias.name) for alias in node.names)) if name in FILES)


def test_each_layer_imports_only_from_those_above_it():
    assert [(a, b) for a in FILES for b in imports_of(a) if DEPTHS[b[0]] > DEPTHS[a[0]]] == []


def test_there_is_no_import_cycle():
    order = graphlib.TopologicalSorter({module: set(imports_of(module)) for module in FILES}).static_order()
    assert set(order) == set(FILES)


def test_a_checkpoint_carries_the_model_folder_and_that_stays_small():
    assert set(code_files()) == {file for module, file in FILES.items() if module[0] == "model"}
    assert len(code_files()) <= 30
    assert sum(len(file.read_bytes().splitlines()) for file in code_files()) <= 4450


def test_few_parameters_go_unchecked_and_self_never_does():
    nodes = (node for file in FILES.values() for node in ast.walk(ast.parse(file.read_bytes())))
    loose = [n.arg for n in nodes if isinstance(n, ast.arg) and n.annotation and ast.unparse(n.annotation) == "Any"]
    assert "self" not in loose
    assert len(loose) < 100
