import sys

from bench.models.command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
