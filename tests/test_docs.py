"""Runs the manual's snippets and the docstrings' examples, with tiny models under the real models' names."""

import doctest
import inspect
import re
import shlex
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

import hf_fewprompt
from hf_fewprompt import FewPromptModel, FewPromptTrainer
from hf_fewprompt.hub import locating
from hf_fewprompt.tasks.presets import METHODS, PHOTO_READER_BACKBONE, PHRASES, preset

from .conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {name: getattr(hf_fewprompt, name) for name in hf_fewprompt.__all__}
FUNCTIONS = [*filter(inspect.isfunction, PUBLIC.values()), hf_fewprompt.Classifier.classify]
EXAMPLES = [
    found
    for name, public in PUBLIC.items()
    for found in doctest.DocTestFinder().find(public, name, globs={})
    if found.examples
]


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def snippets(page):
    """Python blocks whole, and the `fewprompt` lines of shell blocks."""
    for language, code in re.findall(r"```(python|bash)\n(.*?)```", read(page), re.DOTALL):
        if language == "python":
            yield code
        else:
            yield from (
                shlex.split(line.removesuffix("&&"))[1:] for line in code.splitlines() if line.startswith("fewprompt ")
            )


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return SimpleNamespace(folder=tmp_path_factory.mktemp("manual"), history={})


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    """Random backbones have nothing to learn, and two steps show that training runs."""
    train = FewPromptTrainer.train

    def briefly(trainer, *args, **kwargs):
        trainer.args.max_steps = 2
        return train(trainer, *args, **kwargs)

    monkeypatch.setattr(FewPromptTrainer, "train", briefly)


@pytest.fixture
def after_quick_start(shared, hub, backbone, sentence_backbone, image_text_model, tmp_path, monkeypatch):
    """Works in a folder with `examples/data` and `out/reviews`. The first test to ask makes them for all."""
    english, folder = PHRASES["en"], shared.folder
    hub.history = shared.history
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder / "cache"))
    monkeypatch.setattr(locating, "STARTERS", folder / "starters")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", folder / "datasets")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "modules"))
    monkeypatch.syspath_prepend(folder / "modules")
    if not (folder / "reviews").exists():
        hub.upload(english.backbone, backbone("roberta"))
        hub.upload("albert/albert-base-v2", backbone("albert"))
        hub.upload(english.sentence_backbone, sentence_backbone)  # It is the English student too.
        hub.upload(PHOTO_READER_BACKBONE, image_text_model)
        grades, second = ["negative", "neutral", "positive"], english.sentence_backbone
        starter = FewPromptModel.from_backbone(english.backbone, grades, sentence_backbone=second, aspect=True)
        starter.config.training_summary["rows"] = 10_000
        starter.save_pretrained(folder / "starters" / "sentiment-en")
        hf_fewprompt.fit(ROOT / "examples" / "data" / "train.csv", output_dir=folder / "reviews")
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    shutil.copytree(folder / "reviews", tmp_path / "out" / "reviews")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if any(snippets(page))], ids=lambda page: page.name)
@pytest.mark.slow
def test_snippets_run(page, after_quick_start, cli):
    if page.name in ("README.md", "quick-start.md"):  # These start from nothing.
        shutil.rmtree("out")
    for snippet in snippets(page):
        if isinstance(snippet, str):
            exec(snippet, {})
        else:
            result = cli(*snippet)
            assert result.status == 0, result.err


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring_examples_hold(example, after_quick_start):
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_documents_its_parameters_its_result_and_an_example(function):
    sections = re.fullmatch(r".+\nArgs:\n(.+)\nReturns:\n.+\nExample:\n.+", inspect.getdoc(function), re.DOTALL)
    assert sections
    entries = " ".join(re.findall(r"^    \**(\w[\w, ]*):", sections[1], re.MULTILINE))
    assert set(re.findall(r"\w+", entries)) == inspect.signature(function).parameters.keys() - {"self"}
    assert function.__doc__ in [example.docstring for example in EXAMPLES]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(file), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"^::: hf_fewprompt\.(\w+)", read("reference.md"), re.MULTILINE)) == PUBLIC.keys()


def test_the_methods_page_has_the_real_templates():
    assert all(f"`{preset(method, 'en', True, False, False).template}`" in read("methods.md") for method in METHODS)


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"^## (.*)", read(ROOT / "CHANGELOG.md"), re.MULTILINE)[0] == hf_fewprompt.__version__
