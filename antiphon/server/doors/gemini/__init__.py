"""Gemini Live's BidiGenerateContent."""
