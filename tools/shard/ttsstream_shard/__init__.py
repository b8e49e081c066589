"""The converter behind `ttsstream-shard`. The command is public; these modules are not."""
