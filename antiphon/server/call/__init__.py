"""One call: its ears, its voice, its memory, and the session that joins them."""
