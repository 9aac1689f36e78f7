"""Plots and the HTML page, from result objects alone."""
