# One image for converting and training. Its base decides the hardware: docs/cluster.md lists one for each.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS wheel
USER root
COPY . /source
RUN python3 -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM ${BASE_IMAGE}
USER root
ARG EXTRAS=librosa,plot,tensorboard
RUN case ",${EXTRAS}," in *,phonemes,*) \
        apt-get update && apt-get install --yes --no-install-recommends espeak-ng && rm -r /var/lib/apt/lists/* ;; \
    esac
# MP3 and Opus load faster with these two than with libsndfile's own copies.
RUN if command -v apt-get > /dev/null; then \
        apt-get update && apt-get install --yes --no-install-recommends libmpg123-0 libopus0 && rm -r /var/lib/apt/lists/*; \
    fi
# For a base without torch: PyTorch's index of CPU builds saves several GB.
ARG PIP_EXTRA_INDEX_URL
# /dev/null leaves the versions to pip, for a base that is too old for the pinned ones.
ARG CONSTRAINTS=constraints.txt
COPY --from=wheel /wheel/ /source/constraints.txt /opt/ttsstream/
# The base's torch matches its drivers and its NumPy, so their versions come first, and a name's first line wins.
# From 26 on, PyArrow needs NumPy 2 without declaring it.
RUN cd /opt/ttsstream \
    && python3 -m pip list --format=freeze | sed -En '/^(torch|numpy==)/Ip; s/^numpy==1\..*/pyarrow<26/p' > kept.txt \
    && awk -F '[=<]' '!seen[tolower($1)]++' kept.txt "${CONSTRAINTS}" > pins.txt \
    && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --constraint pins.txt "$(echo ./*.whl)[${EXTRAS}]"
COPY --from=wheel /source/k8s/image/ /opt/ttsstream/
# A build has no Ascend driver for torch to load.
RUN TORCH_DEVICE_BACKEND_AUTOLOAD=0 NUMBA_CACHE_DIR=/opt/ttsstream/kernels python3 /opt/ttsstream/warm_up.py \
    && chmod -R a+rX /opt/ttsstream

ARG GIT_COMMIT
ENV TTSSTREAM_GIT_COMMIT=${GIT_COMMIT} HOME=/tmp USER=ttsstream
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["bash", "/opt/ttsstream/entrypoint.sh"]
CMD ["ttsstream-train", "--help"]
