"""Prints CUDA C++."""
