"""Vowpal Wabbit's logs: `--cb` and `--cb_adf` text, and DSJSON."""
