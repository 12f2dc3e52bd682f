"""What a compilation adds under `kernel_profiler=True`: counters in the code, and a description of each task."""
