"""The sections of the config, one module per stage."""
