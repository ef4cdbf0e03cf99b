"""The benchmark of scatters, scans and 4-bit weights checks its own rows."""

import torch

from bench import indices


def test_every_row_is_right_at_reduced_sizes(capsys):
    assert indices.main(["--device", "reference"]) == 0
    assert capsys.readouterr().out.count(" right") == 17


def test_a_wrong_result_fails(monkeypatch, capsys):
    monkeypatch.setattr(torch, "cumprod", torch.cumsum)
    assert indices.main(["--device", "reference", "--only", "scans"]) == 1
    assert capsys.readouterr().out.count("WRONG") == 1
