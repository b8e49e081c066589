import re

import pytest

from ttsstream import SettingsError
from ttsstream.recipe.load import at_load, configured


def test_a_file_extends_a_preset_and_flags_win(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: radmmm\naudio: {sample_rate: 16000}\nmel.noise: 1e-2\nenergy:\nprior: {scaling: 1}\n"
        "speakers: {stats: stats.json}\nselect: {speakers: [007, no], max_seconds: null}\n"
    )

    recipe = configured(str(tmp_path / "mine.yaml"), ["prior.scaling=0.5", "f0.distance_transform=true"])

    assert (recipe.f0.flavor, recipe.prior.kind, recipe.select.min_seconds) == ("0.8", "radmmm", 0.1)
    assert (recipe.audio.sample_rate, recipe.mel.noise, recipe.select.max_seconds) == (16000, 0.01, None)
    assert (recipe.prior.scaling, recipe.f0.distance_transform) == (0.5, True)
    assert recipe.select.speakers == ("007", "no")
    assert recipe.speakers.stats == str(tmp_path / "stats.json")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("mel", "KEY=VALUE"),
        ("mel=3", "'mel' is not a recipe key"),
        ("sample_rate=16000", "Did you mean 'audio.sample_rate'"),
        ("f0.flavor=0.10", "'0.8', '0.9' or '0.11'"),
        ("mel.noise=nan", "mel.noise is 'nan'"),
        ("mel.win_length=2048", "at most mel.n_fft (1024)"),
        ("audio.sample_rate=8000", "mel.fmax (8000) must be at most half of audio.sample_rate, 4000"),
        ("f0.fmin=700", "below f0.fmax"),
        ("select.speakers=[a", "not valid YAML"),
    ],
)
def test_a_wrong_assignment_is_named(assignment, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        configured("default", [assignment])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("- a list", "mapping"),
        ("mel: {noise: 1}\nmel: {fmin: 9}", "comes twice"),
        ("extends: radmm", "Did you mean"),
        ("mel: !!python/name:os.getcwd ''", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_named_and_never_run(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)

    with pytest.raises(SettingsError, match=message):
        configured(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize(
    "override",
    [{"audio.trim_db": 30}, {"audio": {"codec": "flac"}}, {"audio.own_rates": True}],
)
def test_how_the_audio_is_stored_can_be_repeated_but_not_changed(override):
    stored = configured("default", ["audio.trim_db=40"])

    assert at_load(stored, None, {"audio.trim_db": 40, "audio.sample_rate": None, "f0.flavor": 0.11}) == stored
    assert at_load(stored, "f5", {}).audio.trim_db == 40
    with pytest.raises(SettingsError, match="Convert it again"):
        at_load(stored, None, override)
