"""A door translates one protocol to and from a session. It holds no conversation logic."""
