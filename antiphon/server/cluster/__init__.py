"""What lets several processes, on one machine or many, act as one server."""
