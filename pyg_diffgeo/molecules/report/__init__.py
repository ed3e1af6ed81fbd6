"""Results in words, and as ``summary.json``. All is written from typed values."""
