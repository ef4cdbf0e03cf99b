"""Checks and times fusec beside PyTorch. Run `python -m bench --help` from the checkout's root."""
