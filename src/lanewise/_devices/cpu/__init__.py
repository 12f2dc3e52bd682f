"""The host's memory, and a pool of native threads."""
