"""What outlives the process: the ledger and the keys."""
