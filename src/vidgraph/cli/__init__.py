"""The command line. Parses and prints; each command imports what it needs when it runs."""
