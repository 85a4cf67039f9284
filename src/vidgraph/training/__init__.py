"""Data set readers, trainers and metrics."""
