"""Runs the manual's snippets, with tiny models on a Hub stand-in under the real models' names."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import pytest
from hf_fewprompt.model.presets import METHODS, PHOTO_READER_BACKBONE, PHRASES, preset

from hf_fewprompt import FewPromptModel
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.hub import locating

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    """Python blocks whole, and the `fewprompt` lines of shell blocks."""
    for language, code in re.findall(r"```(python|bash)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            yield code
        else:
            yield from (
                shlex.split(line.removesuffix("&&"))[1:] for line in code.splitlines() if line.startswith("fewprompt ")
            )


@pytest.mark.parametrize("page", [page for page in PAGES if any(snippets(page))], ids=lambda page: page.name)
def test_snippets_run(page, hub, backbone, sentence_backbone, image_text_model, cli, tmp_path, monkeypatch):
    hub.upload(PHRASES["en"].backbone, backbone("roberta"))
    hub.upload("albert/albert-base-v2", backbone("albert"))
    hub.upload(PHRASES["en"].sentence_backbone, sentence_backbone)  # It is the English student too.
    hub.upload(PHOTO_READER_BACKBONE, image_text_model)
    starter = FewPromptModel.from_backbone(PHRASES["en"].backbone, ["negative", "neutral", "positive"], aspect=True)
    starter.save_pretrained(tmp_path / "starters" / "sentiment-en")
    monkeypatch.setattr(locating, "STARTERS", tmp_path / "starters")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    for snippet in snippets(page):
        if isinstance(snippet, str):
            exec(snippet, {})
        else:
            result = cli(*snippet)
            assert result.status == 0, result.err
    assert (tmp_path / "out").is_dir()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_option_and_the_real_templates():
    reference, methods = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("reference.md", "methods.md"))
    assert all(
        f"`{option.name}`" in reference for option in dataclasses.fields(FitOptions) if option.name != "settings"
    )
    assert all(f"`{preset(method, 'en', True, False, False).template}`" in methods for method in METHODS)
