from ttsstream_shard.cli import app

app(prog_name="ttsstream-shard")
