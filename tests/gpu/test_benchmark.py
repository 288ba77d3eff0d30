import subprocess
import sys

import pytest

from tests.helpers.processes import ROOT


@pytest.mark.gpu
def test_each_figure_is_saved_and_none_is_begun_without_time_for_it(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--trial", "--only=word2vec/skipgram", f"--out={tmp_path}/out"]
    subprocess.run(command, cwd=ROOT, check=True)
    subprocess.run([*command, "--seconds=1"], cwd=ROOT, check=True)
    figures = [line.split(" | ")[1] for line in (tmp_path / "out").read_text().splitlines() if "word2vec" in line]
    assert [float(each.replace(",", "")) > 0 for each in figures[:2]] == [True, True]
    assert figures[2:] == ["out of time"] * 2
