"""The parts of `stages.link`."""
