"""The training example."""

import codecs
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import character_model
from modules import converted

TEXT = Path(__file__).parents[2] / "LICENSE"


def test_the_loss_follows_pytorchs_for_200_steps():
    torch.manual_seed(0)
    alphabet, text = character_model.encode(TEXT.read_text())
    model = character_model.CharacterModel(len(alphabet), units=64)
    ours, theirs = (
        list(itertools.islice(character_model.train(each, text, batch=16, length=32), 200))
        for each in (converted(model), model)
    )
    assert theirs[-1] < theirs[0] / 2
    np.testing.assert_allclose(ours, theirs, rtol=0.01)


@pytest.fixture
def run(monkeypatch, capsys):
    def run_command(path):
        monkeypatch.setattr(sys, "argv", ["character_model.py", str(path), "--steps", "3", "--units", "8"])
        character_model.main()
        return capsys.readouterr()

    return run_command


def test_a_byte_order_mark_changes_nothing(run, tmp_path):
    (tmp_path / "marked.txt").write_bytes(codecs.BOM_UTF8 + TEXT.read_bytes())
    assert run(tmp_path / "marked.txt").out == run(TEXT).out


def test_the_command(run, tmp_path):
    printed = run(TEXT)
    assert "3/3" in printed.err
    assert printed.out.startswith("loss after 3 steps")
    for content, cause in [(b"short", "has 5 characters"), (b"\xff" * 99, "as text")]:
        (tmp_path / "bad.txt").write_bytes(content)
        with pytest.raises(SystemExit, match=cause):
            run(tmp_path / "bad.txt")
