"""What a real API server makes of k8s/."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.cluster.kubelet import as_job
from tests.cluster.tools import copy_own_trainer, program, render
from tests.helpers import ROOT
from tests.manual import blocks

OVERLAYS = ROOT / "k8s/overlays"
NAMESPACE = "ttsstream-try-out"  # the one overlay that names one


@pytest.fixture(scope="session")  # as long as the server lives, which keeps the namespace
def dry_run(api):
    api.kubectl("create", "namespace", NAMESPACE, check=True)
    api.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted", check=True)
    flags = f"apply --namespace={NAMESPACE} --dry-run=server --warnings-as-errors --validate=strict --filename=-"
    return lambda objects: api.kubectl(*flags.split(), input=yaml.safe_dump_all(map(as_job, objects)))


def only(kind, objects):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


@pytest.mark.parametrize("overlay", sorted({path.name for path in OVERLAYS.iterdir()} - {"ascend"}))
def test_an_overlay_is_accepted_as_restricted(dry_run, overlay):
    done = dry_run(render(OVERLAYS / overlay))

    assert (done.returncode, done.stderr) == (0, "") and "job.batch/" in done.stdout


def test_only_the_drivers_host_paths_keep_ascend_from_being_restricted(dry_run):
    done = dry_run(render(OVERLAYS / "ascend"))

    assert "job.batch/ttsstream-train created" in done.stdout
    assert done.stderr.splitlines()[0].partition('"restricted:latest": ')[2] == (
        'restricted volume types (volumes "driver", "network" use restricted volume type "hostPath")'
    )


@pytest.mark.parametrize("overlay", sorted({path.name for path in OVERLAYS.iterdir()} - {"try-out"}))
def test_an_own_overlay_sets_the_pods_the_image_and_the_bucket_once(overlay, tmp_path):
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    trains = overlay in ("ascend", "cpu", "jobset", "nvidia")
    own = {
        "resources": [f"k8s/overlays/{overlay}"],
        "replicas": [{"name": "ttsstream-train" if trains else "ttsstream-convert", "count": 8}],
        "images": [{"name": "ttsstream", "newName": "own.example.com/speech", "newTag": "3"}],
        "configMapGenerator": [{"name": "ttsstream-site", "behavior": "merge", "literals": ["BUCKET=s3://own"]}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(own))

    objects = list(map(as_job, render(tmp_path)))

    spec = only("Job", objects)["spec"]
    [container] = (pod := spec["template"]["spec"])["containers"]
    [count] = [each for each in container["env"] if each["name"] == ("PET_NNODES" if trains else "PARTS")]
    annotation = count["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
    assert (spec["completions"], spec["parallelism"]) == (8, 8)
    assert spec["successPolicy"]["rules"] == [{"succeededCount": 8}]
    assert spec["template"]["metadata"]["annotations"][annotation] == "8"
    assert {each["image"] for each in [container, *pod.get("initContainers", ())]} == {"own.example.com/speech:3"}
    [site] = [each for each in objects if each["metadata"]["name"] == container["envFrom"][0]["configMapRef"]["name"]]
    assert site["data"]["BUCKET"] == "s3://own"


@pytest.mark.parametrize("overlay", ["convert", "cpu"])
def test_fewer_completions_than_the_pods_know_of_are_refused(dry_run, overlay):
    job = only("Job", render(OVERLAYS / overlay))
    job["spec"]["completions"] = 1

    assert "succeededCount: Invalid value: 2" in dry_run([job]).stderr


def test_the_example_of_an_own_trainer_is_accepted_as_restricted(dry_run, tmp_path):
    done = dry_run(render(copy_own_trainer(tmp_path)))

    assert (done.returncode, done.stderr) == (0, "") and "job.batch/" in done.stdout


def test_the_manuals_overlays_are_accepted(dry_run, tmp_path):
    shutil.copytree(ROOT / "k8s", tmp_path / "ttsstream/k8s")
    counts = {}

    for block in [block for block in blocks("docs/cluster.md") if block.file]:
        (file := tmp_path / block.file).parent.mkdir()
        file.write_text(block.text)
        done = dry_run(objects := render(file.parent))
        assert (done.returncode, done.stderr) == (0, "")
        counts[file.parent.name] = only("Job", map(as_job, objects))["spec"]["parallelism"]

    assert counts == {"convert": 16, "train": 8, "small-nodes": 8, "queued": 8, "transcribe": 8}


def test_the_jobset_asks_only_for_what_an_ordinary_queue_covers():
    [container] = as_job(only("JobSet", render(OVERLAYS / "jobset")))["spec"]["template"]["spec"]["containers"]

    resources = container["resources"]
    assert resources["requests"].keys() | resources["limits"].keys() == {"cpu", "memory", "nvidia.com/gpu"}


def test_a_pod_that_derives_has_one_gpu_and_fails_if_that_does_not_work():
    pod = only("Job", render(OVERLAYS / "derive-nvidia"))["spec"]["template"]["spec"]
    [check], [container] = pod["initContainers"], pod["containers"]

    done = subprocess.run([sys.executable, *check["command"][1:]], capture_output=True, text=True)

    assert [each["resources"]["limits"]["nvidia.com/gpu"] for each in (check, container)] == [1, 1]
    assert done.returncode == 1 and re.search("CUDA|NVIDIA", done.stderr.splitlines()[-1])


@pytest.mark.parametrize("overlay", ["nvidia", "jobset"])
def test_a_suffix_reaches_every_name_by_which_a_run_finds_its_own(overlay, tmp_path):
    shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    (tmp_path / "kustomization.yaml").write_text(f"resources: [k8s/overlays/{overlay}]\nnameSuffix: -b")

    objects = list(map(as_job, render(tmp_path)))

    job, names = only("Job", objects), {each["metadata"]["name"] for each in objects}
    pod = job["spec"]["template"]["spec"]
    assert all("-b" in name for name in names) and pod["subdomain"] == "ttsstream-train-b"
    assert {each["configMapRef"]["name"] for each in pod["containers"][0]["envFrom"][:2]} <= names
    assert [each["spec"]["selector"] for each in objects if each["kind"] == "Service"] == (
        [] if overlay == "jobset" else [{"batch.kubernetes.io/job-name": job["metadata"]["name"]}]
    )


@pytest.mark.parametrize("overlay", ["nvidia", "ascend"])
def test_each_accelerator_gets_a_rank(overlay):
    objects = render(OVERLAYS / overlay)
    limits = only("Job", objects)["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]

    [ranks] = [each["data"]["NUM_GPUS"] for each in objects if "NUM_GPUS" in each.get("data", ())]
    assert [count for name, count in limits.items() if "/" in name] == [int(ranks)]


def test_the_scripts_pass_shellcheck():
    scripts = [ROOT / "tools/slurm/train.sbatch", ROOT / ".ci/run", *ROOT.glob("k8s/**/*.sh")]

    done = subprocess.run([program("shellcheck"), *scripts], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
