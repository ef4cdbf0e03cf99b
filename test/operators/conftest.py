from contextlib import closing

import pytest
import torch
from batch import Batch
from samples import Runner


@pytest.fixture(autouse=True)
def seed_only_the_cpu(monkeypatch):
    """PyTorch seeds each sample, and for each idle accelerator it then formats a traceback."""
    monkeypatch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)


@pytest.fixture
def runner(fusec, tmp_path, request):
    option = request.config.getoption
    with closing(Batch(fusec, tmp_path)) as batch:
        yield Runner(fusec, tmp_path, option("device"), option("share"), batch)


@pytest.fixture
def agree(runner):
    """Holds fusec to PyTorch on each sample, be that a result or a refusal."""

    def agree(samples):
        failures, ran = [], 0
        for sample in samples:
            try:
                ran += runner.agree(sample)
            except AssertionError as failure:
                failures.append(str(failure))
        assert not failures, f"{len(failures)} samples differ:\n" + "\n\n".join(failures[:20])
        assert ran > 0, "PyTorch refuses every sample"

    return agree


@pytest.fixture
def effort(request):
    """Multiplies the number of random samples."""
    return 20 if request.config.getoption("sweep") else 1
