"""From a Python function to IR.

`functions`, `statements` and `expressions` know syntax. `scalars`, `operators` and `variables` know what it means.
Whatever is known at compile time stays an ordinary Python value, and a number gets a type only when it meets one.
"""
