"""Maps a lowered task to vector lanes and threads."""
