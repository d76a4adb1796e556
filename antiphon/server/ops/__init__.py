"""What an operator sees: the HTTP API behind the console, metrics, traces and logs."""
