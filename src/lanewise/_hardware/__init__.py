"""What a processor or a GPU offers, as data. Passes and printers read it, and devices fill it in."""
