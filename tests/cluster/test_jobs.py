"""The overlays under the real Job controller, and each row of the manual's table of how a pod ends."""

import os
import re
import shutil
import uuid

import fsspec
import pytest
import torch
import yaml

from tests import foreign
from tests.cluster.kubelet import Kubelet
from tests.cluster.pods import outside, scripted_ranks
from tests.cluster.tools import copy_own_trainer, render
from tests.helpers import ROOT
from tests.train.runs import column, record, train
from ttsstream import Checkpoints, TTSDataset
from ttsstream.sample_corpus.speech import write_corpus

TRAIN = "ttsstream-train"
EXAMPLE = "../../examples/own_trainer"
# The first time, rank 1 waits in that step for its signal.
HOLDS_STEP_7 = """
import itertools
from ttsstream.runs import signals
has_received, steps = signals.has_received, itertools.count(1)
def hold():
    if rank == 1 and next(steps) == 7 and not os.path.exists("held"):
        os.mkdir("held")
        print("held")
        while not has_received(): time.sleep(0.05)
    return has_received()
signals.has_received = hold
"""


@pytest.fixture
def cluster(api, start, tmp_path):
    cluster = Kubelet(api, f"test-{uuid.uuid4().hex}", start, tmp_path / "pods")
    keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    api(f"{cluster.path}/secrets", "POST", {"metadata": {"name": "ttsstream-s3"}, "stringData": keys})
    return cluster


@pytest.fixture
def apply(cluster, tmp_path):
    """Applies a user's own overlay on top of one of ours. `job` patches its Job, and `own` goes on top of all."""
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    copy_own_trainer(tmp_path / "examples")

    def apply(overlay="cpu", bucket=tmp_path, job=None, own=None, **variables):
        name = TRAIN if overlay in ("cpu", EXAMPLE) else "ttsstream-convert"
        literals = [f"{key}={value}" for key, value in ({"OMP_NUM_THREADS": 1} | variables).items()]
        patch = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": job or {}}
        ours = {
            "resources": [f"../k8s/overlays/{overlay}"],
            "configMapGenerator": [
                {"name": name, "behavior": "merge", "literals": literals},
                {"name": "ttsstream-site", "behavior": "merge", "literals": [f"BUCKET={bucket}"]},
            ],
            "patches": [{"patch": yaml.safe_dump(patch)}],
        }
        (tmp_path / "own").mkdir(exist_ok=True)
        (tmp_path / "own/kustomization.yaml").write_text(yaml.safe_dump(ours))
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["own"]} | (own or {})))
        cluster.apply(objects := render(tmp_path))
        return objects

    return apply


def running(script):
    """A Job's patch, for tests of the policy alone."""
    return {"template": {"spec": {"containers": [{"name": "train", "args": ["bash", "-c", script]}]}}}


def counted(cluster, process):
    """The failures of its index that the controller had counted when it made this pod."""
    return int(cluster.pods()[process.pod]["metadata"]["annotations"]["batch.kubernetes.io/job-index-failure-count"])


def says(cluster, process, text):
    cluster.until(lambda: text in process.log.read_text() or process.poll() is not None)
    assert text in process.log.read_text(), cluster.logs()


@pytest.mark.slow
def test_a_run_outlives_a_preempted_pod_and_a_vanished_node(s3, cluster, apply, tmp_path):
    bucket = f"{s3}/jobs"
    data, output = f"{bucket}/speech", f"{bucket}/runs/fastpitch"
    cluster.mounts["/corpus"] = write_corpus(tmp_path / "corpus/list.txt", 40, syllables=(2, 6)).parent
    apply("convert", bucket, SHARD_ARGUMENTS="/corpus/list.txt --val 0.1 --shard-size 200KB --workers 1")
    assert cluster.end_of("ttsstream-convert")["type"] == "Complete", cluster.logs()
    assert TTSDataset(data, split="all", batch_size=1).num_utterances == 40

    apply("cpu", bucket, STEPS=99999, STEPS_PER_CHECKPOINT=4)
    says(cluster, first := cluster.process(TRAIN, 0), "step 1,")
    cluster.evict(preempted := cluster.process(TRAIN, 1))
    says(cluster, first, "Starting this node's ranks again")
    stopped = record(output)["step"]
    replacement = cluster.process(TRAIN, 1, 1)
    assert f"Stopped by a signal after step {stopped}." in preempted.ends_with(75)
    says(cluster, first, f"Resuming after step {stopped},")

    says(cluster, first, f"step {stopped // 4 * 4 + 8}: validation")  # the checkpoint before it is whole
    cluster.lose_node(replacement)
    cluster.until(lambda: cluster.status(TRAIN).get("terminating") and first.log.read_text().count("ranks again") == 2)
    assert len(cluster.started[TRAIN, 1]) == 2  # and so it would stay
    cluster.kubectl("taint", "node", replacement.pod, "node.kubernetes.io/out-of-service:NoExecute")
    assert counted(cluster, cluster.process(TRAIN, 1, 2)) == 0
    cluster.until(lambda: first.log.read_text().count("Resuming after step") == 2)
    assert cluster.started[TRAIN, 0] == [first] and any((tmp_path / "pods" / first.pod / "cache").iterdir())

    def apply_anew(steps):
        cluster.kubectl("delete", "job", TRAIN)
        cluster.until(lambda: not any(name.startswith(TRAIN) for name in cluster.pods()))
        cluster.started.clear()
        apply("cpu", bucket, STEPS=(last := steps()), STEPS_PER_CHECKPOINT=4)
        return last

    last = apply_anew(lambda: record(output)["step"] + 3)
    assert cluster.end_of(TRAIN)["type"] == "Complete" and first.returncode == 75, cluster.logs()
    train(data, tmp_path / "unbroken", f"--global-batch 8 --steps {last}")
    assert column(output, "keys_digest") == column(tmp_path / "unbroken", "keys_digest")
    assert [attempt["exit_code"] for attempt in record(output)["earlier"]] == [75, 75, 75]


@pytest.mark.slow
def test_the_example_of_an_own_trainer_outlives_a_preemption(s3, cluster, apply, corpus, tmp_path):
    bucket, steps = f"{s3}/own-trainer", 40
    fsspec.filesystem("s3").put(f"{corpus.url}/", f"{bucket}/speech", recursive=True)
    _, source, target = (ROOT / "examples/own_trainer/Dockerfile").read_text().splitlines()[-1].split()
    cluster.files[target] = ROOT / "examples/own_trainer" / source
    variables = {"DEVICE_TYPE": "cpu", "NUM_GPUS": 1, "STEPS": steps}

    apply(EXAMPLE, bucket, STEPS_PER_CHECKPOINT=4, **variables, **scripted_ranks(tmp_path / "ranks", HOLDS_STEP_7))
    first, preempted = (cluster.process(TRAIN, index) for index in (0, 1))
    says(cluster, preempted, "held")
    cluster.evict(preempted)

    assert cluster.end_of(TRAIN)["type"] == "Complete", cluster.logs()
    assert "Step 7:" in preempted.ends_with(75) and cluster.started[TRAIN, 0] == [first]
    for each in first, cluster.process(TRAIN, 1, 1):
        assert "Resuming after step 7\n" in each.ends_with(0)
    assert counted(cluster, cluster.process(TRAIN, 1, 1)) == 0

    unbroken = variables | {"NUM_GPUS": 2, "DATA_URL": corpus.url, "OUTPUT_DIR": tmp_path / "unbroken"}
    environment = outside() | {name: str(value) for name, value in unbroken.items()}
    cluster.start(["ttsstream-launch", cluster.files[target]], environment).ends_with(0)
    weights = [Checkpoints(url).load()["model"] for url in (f"{bucket}/runs/own-trainer", tmp_path / "unbroken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_pod_that_is_replaced_after_its_peers_have_finished_completes(cluster, apply, corpus, tmp_path):
    (tmp_path / "speech").symlink_to(corpus.url)
    held = "ttsstream-train && if [[ $PET_NODE_RANK == 1 ]] && mkdir once; then echo held; exec sleep 999; fi"
    apply(job=running(held), STEPS=1, NUM_WORKERS=0)
    says(cluster, late := cluster.process(TRAIN, 1), "held")

    cluster.evict(late)

    assert cluster.end_of(TRAIN)["type"] == "Complete", cluster.logs()
    assert "finished already" in cluster.process(TRAIN, 1, 1).ends_with(0)


@pytest.mark.slow
def test_replicas_gives_every_pod_the_number_of_nodes(cluster, apply):
    apply(job=running("echo $PET_NODE_RANK of $PET_NNODES"), own={"replicas": [{"name": TRAIN, "count": 3}]})

    assert cluster.end_of(TRAIN)["type"] == "Complete"
    assert [cluster.process(TRAIN, index).ends_with(0) for index in range(3)] == ["0 of 3\n", "1 of 3\n", "2 of 3\n"]


@pytest.mark.slow
def test_a_patch_of_completions_alone_fails_the_job_and_names_the_fix(cluster, apply):
    cluster.unscheduled = {0, 1}

    apply(job={"completions": 3})

    assert cluster.end_of(TRAIN)["type"] == "Failed" and "with `replicas`" in cluster.logs()


@pytest.mark.slow
def test_a_pod_whose_peer_is_not_scheduled_waits_again_and_is_replaced_uncounted(cluster, apply):
    cluster.unscheduled = {1}

    apply(PET_RDZV_CONF="timeout=1", TTSSTREAM_RESTARTS=1)

    assert counted(cluster, cluster.process(TRAIN, 0, 1)) == 0
    assert cluster.process(TRAIN, 0).ends_with(75).count("Lost touch") == 2


def test_a_wrong_setting_fails_the_job_at_once(cluster, apply):
    apply(MODEL="huge")

    end = cluster.end_of(TRAIN)

    assert (end["type"], end["reason"]) == ("Failed", "PodFailurePolicy") and "no such model" in cluster.logs()
    assert max(map(len, cluster.started.values())) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("script", "said"), [("pass", "There is no dataset"), ("os.abort()", "counts as a crash")])
def test_bad_data_and_a_crash_that_always_aborts_are_retried_and_then_fail(cluster, apply, tmp_path, script, said):
    apply(job={"backoffLimitPerIndex": 1}, TTSSTREAM_RESTARTS=1, **scripted_ranks(tmp_path / "ranks", script))

    end = cluster.end_of(TRAIN)

    assert (end["type"], end["reason"]) == ("Failed", "MaxFailedIndexesExceeded") and said in cluster.logs()
    assert [1, 1] in [[each.returncode for each in own] for own in cluster.started.values()]


@pytest.mark.slow
def test_seven_pods_that_end_together_do_not_wait_out_each_others_back_off(cluster, apply):
    """With one back-off for the Job that would be ten minutes, which is more than a test waits."""
    apply(job=running("exit 75"), own={"replicas": [{"name": TRAIN, "count": 7}]})

    assert [counted(cluster, cluster.process(TRAIN, index, 1)) for index in range(7)] == [0] * 7


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("script", "action"),
    [("exec sleep 999", "RestartJobSetAndIgnoreMaxRestarts"), ("exit 2", "FailJobSet"), ("exit 1", None)],
)
def test_the_jobsets_rules_tell_its_jobs_failures_apart(cluster, apply, script, action):
    objects = apply(job=running(script), own={"components": ["k8s/jobset"]})
    [rules] = [each["spec"]["failurePolicy"]["rules"] for each in objects if each["kind"] == "JobSet"]
    if "sleep" in script:
        cluster.evict(cluster.process(f"{TRAIN}-nodes-0", 1))

    end = cluster.end_of(f"{TRAIN}-nodes-0")

    matching = (
        rule["action"]
        for rule in rules
        if end["reason"] in rule["onJobFailureReasons"]
        and any(re.search(pattern, end["message"]) for pattern in rule.get("onJobFailureMessagePatterns", [""]))
    )
    assert (end["type"], next(matching, None)) == ("Failed", action)


@pytest.mark.slow
def test_two_runs_share_a_namespace_as_a_job_and_as_a_jobset(cluster, apply, corpus, tmp_path):
    (tmp_path / "speech").symlink_to(corpus.url)

    apply(own={"nameSuffix": "-a"}, RUN_NAME="a", STEPS=2, NUM_WORKERS=0)
    apply(own={"nameSuffix": "-b", "components": ["k8s/jobset"]}, RUN_NAME="b", STEPS=3, NUM_WORKERS=0)

    assert [cluster.end_of(f"{TRAIN}-{name}")["type"] for name in ("a", "b-nodes-0")] == ["Complete"] * 2
    assert [record(tmp_path / "runs" / name)["step"] for name in "ab"] == [2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("overlay", "derive"), [("from-bucket", "derive"), ("in-place", "derive-nvidia")])
def test_a_corpus_in_a_bucket_is_converted_and_given_a_column_without_a_volume(
    s3, cluster, apply, tmp_path, overlay, derive
):
    bucket, job = f"{s3}/{overlay}", "ttsstream-convert" + "-in-place" * (overlay == "in-place")
    foreign.emilia(tmp_path / "given/tars", foreign.clips(tmp_path / "given/corpus", 12))
    fsspec.filesystem("s3").put(f"{tmp_path}/given/", bucket, recursive=True)
    source = "tars/*.tar --in-place" if overlay == "in-place" else "corpus/list.txt --shard-size 200KB"

    objects = apply(overlay, bucket, SHARD_ARGUMENTS=f"{bucket}/{source} --workers 1")
    assert cluster.end_of(job)["type"] == "Complete", cluster.logs()
    importable = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    objects += apply(derive, bucket, SHARD_ARGUMENTS="--derive codes=tests.foreign:codes", PYTHONPATH=importable)
    assert cluster.end_of(f"ttsstream-convert-{derive}")["type"] == "Complete", cluster.logs()

    [batch] = TTSDataset(f"{bucket}/speech", batch_size=12, overrides={"batch.fields": ["text", "codes"]})
    assert batch["codes"].shape[:2] == (12, 4) and "persistentVolumeClaim" not in str(objects)
