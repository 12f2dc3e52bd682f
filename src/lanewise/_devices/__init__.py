"""The devices. Each loads artifacts and runs them, holds memory, and moves bytes."""
