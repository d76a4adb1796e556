"""Tools, tasks, and the reasoner that works while the talker keeps talking."""
