"""FastPitch's lists and pitch files."""

import io
import pickle

import numpy as np
import pytest
import torch

from tests.helpers import cases_of, convert, rejected, stored_pitch, stored_samples, write_tone
from tests.shard.samples import RAMP, Planted


def test_fastpitchs_pitch_files_are_imported_checked_and_never_run(tmp_path):
    planted, tensor = Planted(tmp_path / "ran"), torch.tensor(RAMP)[None]

    class InsideATensor:
        def __reduce__(self):
            torch.save(planted, inner := io.BytesIO(), _use_new_zipfile_serialization=False)
            return torch.storage._load_from_bytes, (inner.getvalue(),)

    writers = {
        "zip": lambda path: torch.save(tensor, path),
        "legacy": lambda path: torch.save(tensor.double(), path, _use_new_zipfile_serialization=False),
        "view": lambda path: torch.save(torch.stack([0 * tensor[0], tensor[0]], dim=1).T[1:], path),
        "longer": lambda path: torch.save(torch.cat([tensor, tensor[:, :1]], dim=1), path),
        "absent": lambda path: None,
        "short": lambda path: torch.save(tensor[:, :-2], path),
        "normalized": lambda path: torch.save((tensor - 150) / 30, path),
        "code": lambda path: torch.save(planted, path),
        "nested": lambda path: path.write_bytes(pickle.dumps(InsideATensor())),
        "objects": lambda path: path.write_bytes(pickle.dumps(np.array([planted]))),
        "cut": lambda path: (torch.save(tensor, path), path.write_bytes(path.read_bytes()[:300])),
    }
    (tmp_path / "pitch").mkdir()
    for name, write in writers.items():
        write_tone(tmp_path / f"wavs/{name}.wav")
        write(tmp_path / f"pitch/{name}.pt")
    (tmp_path / "list.txt").write_text("".join(f"mels/{name}.pt|pitch/{name}.pt|Some text.\n" for name in writers))

    summary = convert(tmp_path / "list.txt", out=tmp_path / "out").stdout

    tracks = {key[5:]: stored_pitch(sample)[0] for key, sample in stored_samples(tmp_path / "out").items()}
    assert np.median(tracks.pop("absent")) == pytest.approx(150, abs=2) and cases_of("had f0 tracked", summary) == 1
    assert sorted(tracks) == ["legacy", "longer", "view", "zip"]
    assert all(np.array_equal(track, RAMP) for track in tracks.values())
    causes = ["42 frames", "not in Hz", "only arrays and tensors", "only arrays and tensors", "no number", "cut.pt"]
    assert all(cause in row["detail"] for cause, row in zip(causes, rejected(tmp_path / "out"), strict=True))
    assert not (tmp_path / "ran").exists()
