"""`import hf_fewprompt` registers our classes with transformers, but not before transformers is used."""

import pytest

from .test_golden import CHECKPOINTS


def test_an_export_is_loaded_without_importing_torch(python):
    code = """
import hf_fewprompt
assert hf_fewprompt.load(sys.argv[1]).classify(["love"])[0]["prediction"]
print(sorted({"torch", "transformers"} & sys.modules.keys()))
"""
    assert python(CHECKPOINTS / "format_3" / "onnx", code=code).stdout == "[]\n"


@pytest.mark.slow
def test_a_checkpoint_needs_no_remote_code_whatever_is_imported_first(python):
    code = """
import os, torch._dynamo, transformers
for imports in sys.argv[2:]:
    if os.fork() == 0:  # Each order starts from here.
        exec(imports)
        from transformers import AutoModel, pipeline
        model = AutoModel.from_pretrained(sys.argv[1], trust_remote_code=False)
        print(type(model).__module__, type(pipeline("image-text-classification", model)).__module__, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, imports
"""
    orders = [
        "import hf_fewprompt",
        "from transformers import AutoConfig; import hf_fewprompt",
        "import hf_fewprompt.model.backbones",
        "import hf_fewprompt, peft",
    ]
    printed = python(CHECKPOINTS / "format_3" / "merged", *orders, code=code).stdout
    assert printed.splitlines() == ["hf_fewprompt.api.modeling hf_fewprompt.model.pipeline_fewprompt"] * len(orders)
