"""What a real API server makes of k8s/."""

import shutil
import subprocess

import pytest
import yaml

from tests.cluster.kubelet import as_job
from tests.cluster.tools import program, render
from tests.helpers import ROOT

OVERLAYS = ROOT / "k8s/overlays"
NAMESPACE = "ttsstream-try-out"  # the one overlay that names one


@pytest.fixture(scope="module")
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


def test_the_number_of_nodes_is_set_in_one_place(tmp_path):
    job = shutil.copytree(ROOT / "k8s", tmp_path / "k8s") / "base/train/job.yaml"
    job.write_text(job.read_text().replace("completions: 2", "completions: 5"))

    spec = only("Job", render(tmp_path / "k8s/overlays/nvidia"))["spec"]

    assert spec["completions"] == spec["parallelism"] == 5
    assert {"name": "PET_NNODES", "value": "5"} in spec["template"]["spec"]["containers"][0]["env"]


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
