"""What outlives the process. Each function takes a connection, so that several can share one transaction."""
