"""Fields, nodes and ndarrays, and the ways in which data enters and leaves them."""
