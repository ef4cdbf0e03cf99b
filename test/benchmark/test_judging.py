"""The benchmark's checks can fail, and its score hides no failure."""

import json
import subprocess
import sys
from math import inf, nan
from xml.etree import ElementTree

import pytest
import torch

from bench.accuracy import PRECISIONS, judge, pytorch_at, relative_error
from bench.case import Case
from bench.chains import CHAINS, ROOT, select
from bench.report import means, write_report
from bench.results import Measurement, Results, Row, Score


@pytest.mark.parametrize(
    ("found", "exact", "error"),
    [
        ([3, 4.5], [3, 4], 0.1),
        ([nan, 4], [3, 4], inf),
        ([nan, -inf, 5], [nan, -inf, 4], 0.25),
        ([0, 4], [nan, 4], inf),
        ([inf, 4], [-inf, 4], inf),
        ([0.5], [0], 0.5),
    ],
)
def test_relative_error(found, exact, error):
    assert relative_error(torch.tensor(found), torch.tensor(exact).double()) == error


@pytest.mark.parametrize(("theirs", "passed"), [(0, False), (2e-6, False), (3e-6, True)])
def test_the_larger_bound_applies_to_every_tensor(theirs, passed):
    one = torch.ones(1).double()
    verdict = judge([one, one + 1e-5], [one, one], PRECISIONS["f32"], lambda: [one, one + theirs])
    assert verdict.passed == passed


def reduced_case(name, precision="f32"):
    case = Case(CHAINS[name].reduced(), PRECISIONS[precision], "cpu")
    case.randomise()
    return case


def test_tf32_products_fail_the_float32_bound():
    case = reduced_case("conv_gelu_mean")
    with pytorch_at(PRECISIONS["tf32"], "cpu"):
        seen = case.observe(case.eager)
    assert not case.check(seen).passed
    assert reduced_case("conv_gelu_mean", "tf32").check(seen).passed


def test_statistics_that_were_not_updated_fail():
    case = reduced_case("dense_transition_training")
    seen = case.observe(case.eager)
    assert case.check(seen).passed
    assert not case.check(case.observe(lambda: seen[0])).passed


def test_dropout_is_checked_given_its_mask():
    case = reduced_case("066")
    z = case.model.layers[0](case.inputs[0])
    kept = torch.rand_like(z) >= 0.2
    assert case.check([(z * kept / 0.8).softmax(1)]).passed
    assert not case.check([(z * kept).softmax(1)]).passed
    with pytest.raises(ValueError, match="rate"):
        case.check([z.softmax(1)])


def test_select():
    names = [chain.name for chain in select(["7", "99-100", "dense_transition", "007"])]
    assert names == ["007", "099", "100", "dense_transition_training", "dense_transition_eval"]
    for word in ("0", "101", "5-3", "gemm"):
        with pytest.raises(ValueError, match="names no chain"):
            select([word])


@pytest.mark.parametrize("chain", select(["side"]), ids=lambda chain: chain.name)
def test_a_side_path_is_what_its_name_says(fusec, tmp_path, chain):
    invocation = Case(chain, PRECISIONS["f32"], "meta").invocation(fusec, tmp_path)
    assert not invocation.defines
    assert ({"H", "W"} <= invocation.spec.dims.keys()) == chain.name.endswith("open_space")
    assert invocation.spec.text.count("channels_last") == 2 * chain.name.endswith("channels_last")


def test_a_side_path_is_compared_with_its_baseline():
    def row(name, ms, **more):
        return Row(name, "side", "f32", programs={"fusec": Measurement(ms)}, **more)

    results = Results(rows=[row("001", 2), row("002", 1), row("007", 1)])
    results.rows += [
        row("001_mma_sync", 2, baseline="001"),
        row("002_mma_sync", 4, baseline="002"),
        row("007_mma_sync", 0.1, baseline="007", failure="wrong"),
    ]
    assert means(results.rows, results) == [
        "- mma_sync, f32, time over baseline: 2.00 by geometric mean over 2 of 3 chains,"
        " from 1.00 to 4.00."
    ]


def made_up_rows(group):
    times = {"fusec": 1, "eager": 8, "compile": 4}
    return [
        Row(c.name, group, "f32", programs={name: Measurement(ms) for name, ms in times.items()})
        for c in select([group])
    ]


def test_the_score_needs_every_chain():
    rows = made_up_rows("suite")
    rows[79].programs["fusec"].ms = 1e-6
    score = Score.of(rows)
    assert (score.mean, score.measured, score.complete) == (pytest.approx(4), 97, True)
    assert not Score.of(rows[1:]).complete
    rows[79].failure = "wrong"
    assert not Score.of(rows).complete


def test_the_report_comes_from_the_saved_results(tmp_path):
    results = Results(
        "a GPU", bandwidth=1e12, rows=made_up_rows("reference") + made_up_rows("suite")
    )
    results.rows[0].least_bytes = 500_000_000
    results.rows[-1].failure = "it was wrong"
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results

    write_report(results, tmp_path)
    text = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert "| conv_gelu_mean | f32 | 1.00 | 8.00 | 4.00 | 4.00\u00d7 | 0.500 | 2.00 |" in text
    assert "- f32: no score" in text
    assert "- 100, f32, fusec: it was wrong" in text
    assert "4 ms" in "".join(ElementTree.parse(tmp_path / "reference.svg").getroot().itertext())
    assert "1 failed" in "".join(ElementTree.parse(tmp_path / "suite.svg").getroot().itertext())


def test_the_command_on_the_emulator(fusec, tmp_path):
    command = [sys.executable, "-m", "bench", "rbf_cutoff", "-p", "f32", "--device", "emulator"]
    subprocess.run([*command, "--fusec", fusec, "-o", tmp_path], cwd=ROOT, check=True)
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert 0 < row["programs"]["fusec"]["error"] <= row["bound"]
