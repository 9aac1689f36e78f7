"""Frozen results and the `Policy` protocol."""
