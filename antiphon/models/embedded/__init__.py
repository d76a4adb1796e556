"""A language model inside the server's own process."""
