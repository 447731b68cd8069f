"""Rows from whatever people keep them in: one protocol (base.py), and a file for each format."""
