"""Turns the accesses to quantised fields into accesses to the words that hold them."""
