"""From places and trees to buffers and indices."""
