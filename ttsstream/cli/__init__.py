"""The `ttsstream` command, a file per subcommand. Heavy imports wait until a command runs."""
