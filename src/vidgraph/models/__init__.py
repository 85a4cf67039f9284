"""Torch modules and their loading."""
