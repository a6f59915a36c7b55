"""The programs of the 0.3.0 manual still run, with tiny models on a Hub stand-in under the real models' names."""

import re
import shlex
import shutil

import pytest

from hf_fewprompt import FewPromptModel

from .conftest import ROOT

pytestmark = pytest.mark.slow
MANUAL = (ROOT / "tests" / "checkpoints" / "manual-0.3.0.md").read_text(encoding="utf-8")
PAGES = dict(section.split("\n", 1) for section in MANUAL.split("\n## ")[1:])


@pytest.mark.parametrize("page", PAGES)
def test_its_programs_run(page, hub, backbone, sentence_backbone, image_text_model, cli, tmp_path, monkeypatch):
    hub.upload("FacebookAI/roberta-base", backbone("roberta"))
    hub.upload("albert/albert-base-v2", backbone("albert"))
    hub.upload("intfloat/e5-small-v2", sentence_backbone)
    hub.upload("google/siglip-base-patch16-224", image_text_model)
    starter = FewPromptModel.from_backbone("FacebookAI/roberta-base", ["negative", "neutral", "positive"], aspect=True)
    starter.save_pretrained(tmp_path / "starters" / "sentiment-en")
    monkeypatch.setattr("hf_fewprompt.hub.locating.STARTERS", tmp_path / "starters")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(python|bash)\n(.*?)```", PAGES[page], re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            result = cli(*shlex.split(line)[1:])
            assert result.status == 0, f"{line}\n{result.err}"
    assert (tmp_path / "out").is_dir()
