"""Reward models, better policies and honest intervals from bandit logs."""
