"""SIP and RTP. aiosipua parses the messages; the timers, and whom to believe, are ours."""
