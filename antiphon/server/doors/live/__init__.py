"""The native API, in GPT-Live's shapes."""
