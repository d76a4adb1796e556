"""OpenAI Realtime, with its GA names."""
