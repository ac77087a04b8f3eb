"""Wire and file formats."""
