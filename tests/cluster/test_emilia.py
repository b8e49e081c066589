"""MP3 tars on a real S3 server: indexed, filtered, given codes, mixed, and trained on through a kill."""

import os

import fsspec
import pytest

from tests import foreign
from tests.cluster.pods import outside
from tests.helpers import Cluster, call, convert, files, flat
from tests.train.runs import column, record, saved_steps
from ttsstream_shard import derive
from ttsstream_train.cli import app

pytestmark = pytest.mark.filterwarnings("ignore:.*(several of the datasets|upsampled)")


@pytest.fixture(scope="session")
def mix(s3, tmp_path_factory):
    folder, store = tmp_path_factory.mktemp("emilia"), fsspec.filesystem("s3")
    scores = {
        key: each["dnsmos"] for key, each in foreign.emilia(folder / "tars", foreign.clips(folder / "a", 30)).items()
    }
    scores |= {
        key: each["dnsmos"]
        for key, each in foreign.emilia(folder / "more", foreign.clips(folder / "b", 10, 2), 1, 7).items()
    }
    store.put(str(folder / "tars"), f"{s3}/emilia/EN", recursive=True)
    urls = [f"{s3}/emilia/index", str(folder / "packed")]
    convert(f"{s3}/emilia/EN/*.tar", out=urls[0], flags="--in-place --columns dnsmos:number --val 0.1")
    convert(folder / "more/*.tar", out=urls[1], flags="--columns dnsmos:number --set audio.sample_rate=24000")
    for url in urls:
        derive(url, {"codes": foreign.codes})
    yield urls, sorted(key for key, score in scores.items() if score >= 3.2)
    stored = store.cat(f"{s3}/emilia/EN/*")
    assert {name.rpartition("/")[2]: data for name, data in stored.items()} == files(folder / "tars")


def test_text_and_codes_of_the_good_clips_come_once_through_a_resume_on_three_ranks(mix):
    urls, good = mix
    overrides = {"select.at_least": {"dnsmos": 3.2}, "batch.fields": ["text", "codes"], "batch.length_of": "codes"}
    options = {"split": "all", "max_frames": 200, "overrides": overrides | {"f0.scale": "none", "energy.kind": "none"}}
    two = Cluster(urls, world_size=2, **options)

    assert flat(two.steps(2) + Cluster(urls, world_size=3, state=two.state(), **options).steps()) == good


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is not valid for")
def test_two_ranks_are_killed_and_three_go_on_with_the_same_steps(mix, start, tmp_path):
    (first, second), _ = mix
    shared = f"--mix {second} --global-batch 6 --steps-per-checkpoint 2".split()
    shared += ["--set", "select.at_least={dnsmos: 3.2}"]

    def job(ranks, steps):
        flags = f"--data {first} --output {tmp_path}/run --model tiny --workers 0 --processes {ranks} --steps {steps}"
        keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        return start(["ttsstream-train", *flags.split(), *shared], outside() | keys | {"OMP_NUM_THREADS": "1"})

    (killed := job(2, 9999)).wait_until_it_says("step 4: validation")
    killed.vanish()
    last = max(saved_steps(tmp_path / "run")) + 6
    assert "Resuming after step" in job(3, last).ends_with(0) and record(tmp_path / "run")["step"] == last

    call(
        app,
        "--data",
        first,
        "--output",
        tmp_path / "unbroken",
        "--model",
        "tiny",
        "--workers",
        0,
        "--steps",
        last,
        *shared,
    )
    assert column(tmp_path / "run", "keys_digest") == column(tmp_path / "unbroken", "keys_digest")
