"""Keeps the books of calls in progress: their time, their content, their limits, and news of them."""
