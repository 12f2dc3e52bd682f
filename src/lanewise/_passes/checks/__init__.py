"""Checks that options add to a kernel, to find where it goes wrong."""
