"""Loop fusion: `join` makes one program of several launches, and `schedule` merges the tasks of a program."""
