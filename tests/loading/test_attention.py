"""The warning about cuDNN's attention plans, on an imitated GPU."""

import pytest
import torch

from ttsstream import Shapes, TTSDataset, TTSLoader
from ttsstream.loading import attention

H100 = {"capability": (9, 0), "cudnn": 91900, "is_enabled": True}


@pytest.mark.parametrize(
    ("gpu", "options", "warnings"),
    [
        (H100, {}, 1),
        (H100 | {"capability": (10, 0)}, {}, 1),
        (H100 | {"capability": (8, 0)}, {}, 0),
        (H100 | {"cudnn": 91002}, {}, 0),
        (H100 | {"is_enabled": False}, {}, 0),
        (H100, {"shapes": Shapes(max_shapes=2)}, 0),
        (H100, {"rank": 1, "world_size": 2}, 0),
    ],
)
def test_only_a_model_that_would_wait_for_plans_is_warned_and_only_once(
    corpus, monkeypatch, caplog, gpu, options, warnings
):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu["capability"])
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: gpu["cudnn"])
    monkeypatch.setattr(torch.backends.cuda, "cudnn_sdp_enabled", lambda: gpu["is_enabled"], raising=False)
    attention._warn_once.cache_clear()
    loader = TTSLoader(TTSDataset(corpus.url, batch_size=4, **options))

    for _ in range(2):
        next(iter(loader))

    assert caplog.text.count("enable_cudnn_sdp(False)") == warnings
