"""Table schemas, typed containers and the config. Imports no sibling package."""
