"""What passes and back ends may conclude about a region. Nothing here changes the IR."""
