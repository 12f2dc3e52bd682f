"""A folder for PYTHONPATH. It is a package only so that it is installed."""
