import re
import shlex
from pathlib import Path

import numpy as np

from benchmarks import labelling, labelling_runs
from benchmarks.labelling_data import Split, Task

from .conftest import clusters

PAGE = (Path(__file__).parents[2] / "docs" / "labelling.md").read_text(encoding="utf-8")


def test_the_manual_shows_what_the_committed_results_give(capsys):
    commands = [shlex.split(command) for command in re.findall(r"`python -m benchmarks.labelling ([a-z][^`]*)`", PAGE)]
    assert {command[0] for command in commands} == labelling.TABLES.keys()
    for command in commands:
        labelling.main(command)
        assert capsys.readouterr().out in PAGE


def test_the_measures_tell_a_perfect_system_from_chance():
    vectors, targets, names = clusters([40] * 3)
    task = Task(*[Split(vectors, targets, [""] * 120)] * 2, names, (), False)

    def knowing(task, rows, seed):
        return (rows.vectors[:, :3].argmax(1) != rows.labels).astype(float)

    assert labelling_runs.flips_found(lambda: task, 0, knowing) == [1, 1]
    assert labelling_runs.flips_found(lambda: task, 0, lambda task, rows, seed: np.zeros(len(rows.texts)))[1] < 0.6
    assert labelling_runs.purity(lambda: task, 0) == [1, 1]
    assert labelling_runs.learning_curve(lambda: task, 0, labelling_runs.suggested) == [1, 1]
