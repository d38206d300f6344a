"""Wheels and libtorch archives, made from the conda packages of a finished build."""
