"""Code that is written in lanewise itself, and so serves every back end."""
