import functools
import gc
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits
from transformers.utils.hub import hf_api

from hf_fewprompt import FewPromptModel, fit
from hf_fewprompt.cli.main import main
from hf_fewprompt.hub import locating

from . import tiny
from .hub_stand_in import Hub

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seeded(request, monkeypatch):
    """Tests on tiny models run on one thread, which is fastest for them, and cannot reach the real Hub."""
    torch.manual_seed(0)
    if not request.node.get_closest_marker("slow") or request.path.parent.name != "slow":
        torch.set_num_threads(1)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")


@pytest.fixture(scope="module", autouse=True)
def few_overheads(request):
    """Every Trainer collects garbage, and searching the libraries' objects takes longer than training a tiny model."""
    gc.collect()
    gc.freeze()
    with threadpool_limits(None if request.path.parent.name == "slow" else 1, "blas"):
        yield


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    folder_of = functools.cache(lambda family: tiny.save_backbone(family, tmp_path_factory.mktemp(family)))
    return lambda family="bert": folder_of(family)


@pytest.fixture(scope="session")
def sentence_backbone(tmp_path_factory):
    return tiny.save_sentence_backbone(tmp_path_factory.mktemp("sentence"))


@pytest.fixture(scope="session")
def image_backbone(tmp_path_factory):
    return tiny.save_image_backbone(tmp_path_factory.mktemp("timm"))


@pytest.fixture(scope="session")
def image_text_model(tmp_path_factory):
    return tiny.save_image_text_model(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def make_model(backbone, image_backbone):
    """A model on the GPU if there is one. `mixed` gives it every kind of slot."""

    def make(family="bert", labels=tiny.LABELS, mixed=False, **options):
        if mixed:
            options = {"template": tiny.MIXED_TEMPLATE, "image_backbone": image_backbone, **options}
        torch.manual_seed(0)
        model = FewPromptModel.from_backbone(backbone(family), labels, **{"prompt_hidden_size": 8, **options})
        return model.to("cuda" if torch.cuda.is_available() else "cpu")

    torch.backends.cudnn.allow_tf32 = False  # Tests compare fp32 results.
    return make


@pytest.fixture(scope="session")
def quick_fit(backbone):
    def run(rows, **options):
        defaults = {"backbone": backbone(), "epochs": 2, "learning_rate": 3e-3, "precision": "fp32"}
        return fit(rows, **{**defaults, **options})

    return run


@pytest.fixture(scope="session")
def trained(quick_fit, tmp_path_factory):
    """The folder of a text model that has learned `tiny.rows`."""
    folder = tmp_path_factory.mktemp("trained")
    quick_fit(tiny.rows(32), epochs=10, output_dir=folder)
    return folder


@pytest.fixture
def ship_starter(tmp_path, monkeypatch):
    """Makes a model the English starter."""

    def ship(model, name="tiny-en"):
        model.config.training_summary["rows"] = 10_000
        model.save_pretrained(tmp_path / "starters" / name)
        monkeypatch.setattr(locating, "STARTERS", tmp_path / "starters")

    return ship


@pytest.fixture
def starters(trained, ship_starter):
    ship_starter(FewPromptModel.from_pretrained(trained))


@pytest.fixture(scope="session")
def mixed_folder(make_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    tiny.perturb(make_model(mixed=True)).save_pretrained(folder)
    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, err=err, rows=lambda: [json.loads(line) for line in out.splitlines()]
        )

    return run


@pytest.fixture
def python(tmp_path):
    """Runs Python in a fresh process, in which the modules named in `without` cannot be imported."""

    def run(*arguments, code=None, without=(), cwd=tmp_path, **environment):
        if code is not None:
            arguments = ("-c", f"import sys; sys.modules.update(dict.fromkeys({without!r}))\n{code}", *arguments)
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, "HF_MODULES_CACHE": str(tmp_path / "modules"), **environment}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run


@pytest.fixture
def two_processes(python):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return lambda *arguments: python(*launch, "--local-addr=127.0.0.1", *arguments, **loopback)


@pytest.fixture(scope="session")
def hub_server():
    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def hub(hub_server, seeded, monkeypatch, tmp_path):
    """Points this process and its children at a Hub stand-in, with an empty cache and a token."""
    server = hub_server
    server.history, server.fault = {}, None
    constants = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }
    for client in (huggingface_hub.hf_api.api, hf_api()):  # Each keeps the endpoint that it was made with.
        monkeypatch.setattr(client, "endpoint", server.url)
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    variables = {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_CACHE": str(tmp_path / "home" / "hub"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "hf_secret_token",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def write_jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write
