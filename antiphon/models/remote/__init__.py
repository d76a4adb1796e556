"""Models that another process serves."""
