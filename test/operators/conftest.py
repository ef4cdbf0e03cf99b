import pytest
from samples import Runner


@pytest.fixture
def runner(fusec, tmp_path, request):
    option = request.config.getoption
    return Runner(fusec, tmp_path, option("device"), option("share"))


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
