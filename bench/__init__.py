"""Benchmarks: recorded callers, in real time, against a real server."""
