"""Under `deterministic=True`, makes each loop give the same bits whichever of its iterations come first."""
