"""Inputs, scheduling and resume. The only package that imports Ray."""
