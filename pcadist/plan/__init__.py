"""Shapes, a memory budget and a count of workers in; a frozen plan out. No data is touched."""
