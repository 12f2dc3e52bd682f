"""The CPU as a target, and LLVM."""
