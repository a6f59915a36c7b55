"""The first release, taken from git and run in a process of its own, as the yardstick for later ones."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .data import Rows
from .runner import Answers, Predictor

FIRST_RELEASE = "18c9e35"
_PROGRAM = """
import json, pathlib, hf_fewprompt
rows, test, options = json.loads(pathlib.Path("job.json").read_bytes())
model = hf_fewprompt.fit(rows, **options).merge_and_unload()
pathlib.Path("answers.json").write_text(json.dumps([model.config.labels, model.predict_proba(test).tolist()]))
"""


def first_release(rows: Rows, **options: Any) -> Predictor:
    """It trains when asked to predict, so its runs' training times mean nothing: use --untimed."""

    def predict(test: Rows) -> Answers:
        with tempfile.TemporaryDirectory() as folder:
            archive = subprocess.check_output(["git", "archive", FIRST_RELEASE])
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
            Path(folder, "job.json").write_text(json.dumps([rows, test, options]))
            subprocess.run([sys.executable, "-c", _PROGRAM], cwd=folder, check=True)
            labels, probabilities = json.loads(Path(folder, "answers.json").read_bytes())
        return Answers(labels, np.array(probabilities))

    return predict
