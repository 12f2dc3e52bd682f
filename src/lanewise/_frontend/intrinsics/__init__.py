"""The language's own functions, which build IR when a kernel calls them."""
