"""The benchmarks without a peer check their own rows."""

import torch

from bench import indices, shapes


def test_every_row_is_right_at_reduced_sizes(capsys):
    assert indices.main(["--device", "reference"]) == 0
    assert capsys.readouterr().out.count(" right") == 17


def test_a_shape_of_each_operator_is_right(capsys):
    assert shapes.main(["--device", "reference"]) == 0
    assert capsys.readouterr().out.count(" right") == 8


def test_a_wrong_result_fails(monkeypatch, capsys):
    monkeypatch.setattr(torch, "cumprod", torch.cumsum)
    assert indices.main(["--device", "reference", "--only", "scans"]) == 1
    assert capsys.readouterr().out.count("WRONG") == 1
