"""What goes wrong on a GPU, a Mac or Windows, and around a run, tested on any machine."""

import gc
import os
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, is_initialized
from transformers import AutoModel, logging

from hf_fewprompt import FewPromptModel
from hf_fewprompt.model import checkpoints
from hf_fewprompt.model.backbones import checksum
from hf_fewprompt.training.optimizing import frozen_layers_in_bf16

from .. import tiny


def test_no_network_asks_for_kernels_from_the_hub(make_model, sentence_backbone, tmp_path):
    """One that does is given them at each change of mode, for whatever device it is on by then."""
    built = make_model(mixed=True, sentence_backbone=sentence_backbone)
    built.save_pretrained(tmp_path / "light")
    AutoModel.from_pretrained(tmp_path / "light").merge_and_unload().save_pretrained(tmp_path / "full")
    for model in (built, *(AutoModel.from_pretrained(tmp_path / kind) for kind in ("light", "full"))):
        assert [name for name, part in model.train().named_modules() if getattr(part, "use_kernels", False)] == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_on_windows_a_loaded_checkpoint_is_not_held_open(make_model, tmp_path, monkeypatch, tuning):
    """Windows cannot replace a file that is mapped into memory."""
    saved = make_model(tuning=tuning)
    saved.save_pretrained(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "sys", SimpleNamespace(platform="win32"))
        loaded = FewPromptModel.from_pretrained(tmp_path)
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert torch.allclose(tiny.logits(loaded, ["love it"]), tiny.logits(saved.cpu(), ["love it"]), atol=1e-5)


class OnAppleGpu(torch.Tensor):
    """Sums integers in 32 bits, until it is moved to the CPU."""

    def sum(self):
        return self.as_subclass(torch.Tensor).sum(dtype=torch.int32)

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def test_the_checksum_does_not_depend_on_the_devices_sums():
    layer = torch.nn.Linear(1024, 1024).requires_grad_(False)
    expected = int(layer.weight.abs_().bfloat16().view(torch.int16).numpy().sum(dtype=np.int64))
    assert checksum(layer) == expected > 2**31
    layer.weight = torch.nn.Parameter(layer.weight.data.as_subclass(OnAppleGpu), requires_grad=False)
    assert checksum(layer) == expected


def global_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return generators, dict(os.environ), logging.get_verbosity(), torch.get_num_threads(), is_initialized()


def test_training_in_fit_leaves_global_state_as_it_was(quick_fit, trained):
    AcceleratorState._reset_state(reset_partial_state=True)  # Other tests' trainers leave theirs.
    before = global_state()
    quick_fit(tiny.rows(8), epochs=1)
    assert global_state() == before
    accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=3)
    quick_fit(tiny.rows(8), epochs=1)
    assert (accelerator.mixed_precision, accelerator.gradient_accumulation_steps) == ("bf16", 3)


def test_frozen_layers_are_in_bf16_for_a_while_and_lose_nothing(make_model):
    encoder = make_model().language_model.base_model
    before = {name: tensor.clone() for name, tensor in encoder.state_dict().items()}
    with frozen_layers_in_bf16(encoder, is_wanted=True):
        cast = {name for name, tensor in encoder.state_dict().items() if tensor.dtype == torch.bfloat16}
    assert cast == {name for name in before if ".base_layer." in name} != set()
    assert all(torch.equal(tensor, before[name]) for name, tensor in encoder.state_dict().items())
