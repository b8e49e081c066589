FROM registry.example.com/ttsstream:0.1
# If the script needs more packages, enable these three lines.
# USER root
# RUN pip install --no-cache-dir PACKAGES
# USER 10001:10001
COPY train.py /app/train.py
