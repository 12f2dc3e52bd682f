"""The intermediate representation, which every later stage shares. At run time it imports nothing else of ours."""
