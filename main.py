"""Runs `chs` from a checkout: python main.py --config=configs/sha.py"""

import sys

from chs_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
