"""What lowering calls: the sparse runtime, printing and the elementary functions.

It is written in the kernel language, and so serves every target.
"""
