"""Policy trees of the highest total score, found by exact search."""
