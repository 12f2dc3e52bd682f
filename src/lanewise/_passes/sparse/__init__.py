"""Sparse trees: their upkeep between tasks, and the walks that lowering builds."""
