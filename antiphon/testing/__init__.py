"""Scripted calls, and the caller that plays them. Our own tests and benchmarks use the same one."""
