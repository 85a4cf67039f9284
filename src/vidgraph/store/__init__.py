"""The output folder: its layout, commits and locking, on disk or on an object store."""
