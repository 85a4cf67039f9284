"""One module per stage: typed data in, typed data out. No Ray and no output folder."""
