"""Installs the package in a fresh environment, which borrows this one's libraries to save their download."""

import json
import shutil
import site
import subprocess
import sys

import pytest

from ..conftest import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


@pytest.mark.parametrize("route", ["wheel from the sdist", "git URL"])
def test_the_main_job_runs_outside_the_checkout(route, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    requirement = f"git+{ROOT.as_uri()}"
    if route != "git URL":
        run("git", "clone", ROOT, "source", cwd=tmp_path)
        run(sys.executable, "-m", "build", "source", "--outdir", "dist", cwd=tmp_path)
        shutil.rmtree(tmp_path / "source")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--no-deps", requirement, cwd=tmp_path)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert (packages / "hf_fewprompt" / "starters" / "sentiment-zh" / "model.safetensors").exists()

    shutil.copy(ROOT / "examples" / "data" / "test.csv", tmp_path)
    trained = run("venv/bin/fewprompt", "train", "test.csv", "--output-dir", "model", cwd=tmp_path)
    predicted = run("venv/bin/fewprompt", "predict", "model", "test.csv", cwd=tmp_path)
    assert "sentiment-en" in trained.stdout
    assert json.loads(predicted.stdout.splitlines()[0])["prediction"] == "positive"
    assert not [line for line in (trained.stderr + predicted.stderr).splitlines() if line.strip() and "%|" not in line]
