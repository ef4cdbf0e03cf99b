"""`python -m bench models` on the CPU, with a network of its own."""

import json

import pytest
import torch
from torch import nn

from bench.models import networks, report, trial
from bench.models.command import main


def tiny(reduced):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 5)
    return networks.Network(nn.Sequential(*layers), torch.randn(4, 3, 4, 4), networks._classify)


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setitem(networks.NETWORKS, "tiny", tiny)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("os.environ", dict(trial.os.environ))
    # Autograd does not work in a fork of a process that has used it.
    monkeypatch.setattr(
        "bench.pool.run_all", lambda work, jobs, *_: ((job, work(job, None)) for job in jobs)
    )

    def run(*words):
        status = main(["tiny", "--device", "reference", "--strict", "-o", str(tmp_path), *words])
        return status, json.loads((tmp_path / "results.json").read_text())["rows"]["tiny"]

    return run


@pytest.mark.parametrize("words", [[], ["--train"]], ids=["forward", "training"])
def test_checks_against_float64(run, tmp_path, words):
    status, row = run(*words)
    assert status == 0
    assert 0 < row["fusec"]["error"] <= 2 * row["eager"]["error"] < 0.2
    assert ("its backward pass" in (tmp_path / "tiny.txt").read_text()) == bool(words)


def test_a_wrong_result_fails(run, monkeypatch):
    monkeypatch.setattr(trial.Trial, "compile", lambda self, call: lambda x: 1.5 * call(x))
    status, row = run()
    assert status == 1
    assert "its error is 0.5, above" in row["fusec"]["failure"]


def test_only_whole_rows_count():
    def row(ours, **changes):
        times = {"fusec": trial.Measurement(ours, **changes), "eager": trial.Measurement(8)}
        return times | {"compile": trial.Measurement(4)}

    text = report.markdown({"a": row(1), "b": row(4), "c": row(0.1, failure="wrong")})
    assert "- 2 of 3: geometric mean 2.00, and the slowest 1.00.\n- c, fusec: wrong" in text
