"""Benchmarks. docs/benchmarks.md has the method; run them with make bench."""
