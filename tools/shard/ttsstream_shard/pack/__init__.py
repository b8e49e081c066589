"""From a command's sources to shards: plan, prepare, write and report. Start at convert.py."""
