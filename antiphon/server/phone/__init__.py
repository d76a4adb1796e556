"""Telephones: SIP calls and carrier media streams, on the same sessions as every other door."""
