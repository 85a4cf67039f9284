"""The parts of `stages.decode`."""
