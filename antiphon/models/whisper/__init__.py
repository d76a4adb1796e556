"""Speech recognition with Whisper, on either of two engines."""
