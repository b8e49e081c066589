FROM registry.example.com/ttsstream:0.1
COPY train.py /app/train.py
