"""MIOpen."""
