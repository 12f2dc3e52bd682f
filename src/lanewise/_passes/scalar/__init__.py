"""Passes that know nothing of threads."""
