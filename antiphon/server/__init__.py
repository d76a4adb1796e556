"""The session that joins conversation, models and delegation; and the doors, keys, ledger and page around it."""
