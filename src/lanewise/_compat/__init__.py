"""What exists only because Taichi has it: ignored options and unsupported names."""
