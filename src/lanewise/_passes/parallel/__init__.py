"""Passes that give parallel loops their meaning, and split a kernel into tasks."""
