"""Chooses the command. Each is imported late, since writing the sweep's specs needs no PyTorch."""

import sys


def main() -> int:
    if sys.argv[1:2] in (["sweep"], ["folder"], ["workloads"]):
        from bench.backend.command import main as through_backend

        return through_backend(sys.argv[1], sys.argv[2:])
    if sys.argv[1:2] == ["indices"]:
        from bench.indices import main as on_indices

        return on_indices(sys.argv[2:])
    if sys.argv[1:2] == ["shapes"]:
        from bench.shapes import main as on_shapes

        return on_shapes(sys.argv[2:])
    if sys.argv[1:2] == ["models"]:
        from bench.models.command import main as on_models

        return on_models(sys.argv[2:])
    from bench.command import main as as_specs

    return as_specs()


if __name__ == "__main__":
    sys.exit(main())
