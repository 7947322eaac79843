"""One file a command: parse, call, print. Heavy imports wait inside the commands."""
