"""What is asked of the operating system: threads, signals and files."""
