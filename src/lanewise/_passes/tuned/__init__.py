"""Rewrites of a loop that only a timing can justify. A stage offers them, and `_runtime/tuning.py` chooses."""
