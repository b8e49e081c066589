"""From a file list to a finished run, by the pods' own commands, against a real S3 server."""

import os
import shutil

import pytest
import yaml

from examples.synthetic_speech import write_corpus
from tests.cluster.pods import container_of
from tests.cluster.tools import free_ports, render
from tests.helpers import ROOT
from tests.train.runs import column, record, train
from ttsstream import TTSDataset


@pytest.mark.slow
def test_a_run_outlives_a_preempted_pod_and_a_lost_node(s3, start, tmp_path):
    site = shutil.copytree(ROOT / "k8s", tmp_path / "k8s") / "site/kustomization.yaml"
    site.write_text(site.read_text().replace("s3://my-bucket", f"{s3}/jobs"))
    data, output = f"{s3}/jobs/speech", f"{s3}/jobs/runs/fastpitch"
    corpus = write_corpus(tmp_path / "corpus/list.txt", 40, syllables=(2, 6)).parent

    def job(overlay, settings, indexes=(0, 1)):
        """Start the overlay's pods, as a user's own overlay on top of it would have them."""
        secret = [f"AWS_{name}={os.environ[f'AWS_{name}']}" for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")]
        name = "ttsstream-convert" if overlay == "convert" else "ttsstream-train"
        own = {
            "resources": [f"k8s/overlays/{overlay}"],
            "secretGenerator": [{"name": "ttsstream-s3", "literals": secret}],
            "configMapGenerator": [{"name": name, "behavior": "merge", "literals": settings}],
        }
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(own))
        objects = render(tmp_path)
        [pod] = [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Job"]
        local = {"/corpus": corpus, "ttsstream-train-0.ttsstream-train": "127.0.0.1", "29500": free_ports(1)[0]}
        return [start(*container_of(objects, pod, index, tmp_path / f"pod-{index}", local)) for index in indexes]

    def training(steps, indexes=(0, 1)):
        return job("cpu", [f"STEPS={steps}", "STEPS_PER_CHECKPOINT=4", "OMP_NUM_THREADS=1"], indexes)

    for part in job("convert", ["SHARD_ARGUMENTS=/corpus/list.txt --val 0.1 --shard-size 200KB --workers 1"]):
        part.ends_with(0)

    first, second = training(9999)
    first.wait_until_it_says("step 1,")
    second.terminate()  # a preemption reaches one pod alone
    assert "Stopped by a signal" in first.ends_with(75) and "Stopped by a signal" in second.ends_with(75)
    stopped = record(output)["step"]

    first, second = training(9999)
    first.wait_until_it_says(f"step {stopped // 4 * 4 + 8}: validation")  # the checkpoint before it is whole
    second.vanish()
    assert f"Resuming after step {stopped}," in first.ends_with(75)
    last = record(output)["step"] + 3

    for pod in training(last):
        pod.ends_with(0)
    assert "finished already" in training(last, indexes=[1])[0].ends_with(0)  # a pod that was replaced too late

    train(data, tmp_path / "unbroken", f"--global-batch 8 --steps {last}")
    assert column(output, "keys_digest") == column(tmp_path / "unbroken", "keys_digest")
    assert any((tmp_path / "pod-1/cache").iterdir())
    assert TTSDataset(data, split="all", batch_size=1).num_utterances == 40
    assert [attempt["exit_code"] for attempt in record(output)["earlier"]] == [75, 75]
