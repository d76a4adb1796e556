"""Who holds the floor, what was said, and the events of a call. No sockets, no models, no clock."""
