"""Prints LLVM IR for vector units.

module -> tiling -> body -> memory, atomics, collectives -> lanes, patterns -> arithmetic -> text
"""
