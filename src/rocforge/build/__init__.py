"""Rendering recipes and turning them into tested packages."""
