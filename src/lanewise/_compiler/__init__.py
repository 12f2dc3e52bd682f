"""From a traced kernel to an artifact: the targets, their external compilers, and the cache."""
