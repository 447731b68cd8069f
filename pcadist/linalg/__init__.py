"""The mathematics, in pure NumPy: no files, no scheduling."""
