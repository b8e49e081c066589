from ttsstream_train.cli import app

app(prog_name="ttsstream-train")
