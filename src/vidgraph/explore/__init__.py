"""Query, search, render, report and export. Reads the tables."""
