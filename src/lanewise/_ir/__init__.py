"""The intermediate representation, which every later stage shares. It imports nothing else of ours."""
