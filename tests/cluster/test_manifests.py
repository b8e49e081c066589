"""What a real API server makes of k8s/."""

import shutil
import subprocess

import pytest
import yaml

from tests.cluster.tools import api_server, program, render
from tests.helpers import ROOT
from ttsstream_train.exits import RUN_AGAIN, WRONG_SETTINGS

OVERLAYS = ROOT / "k8s/overlays"
NAMESPACE = "ttsstream-try-out"  # the one overlay that names one


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("api")) as kubectl:
        kubectl("create", "namespace", NAMESPACE, check=True)
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted", check=True)
        flags = f"apply --namespace={NAMESPACE} --dry-run=server --warnings-as-errors --validate=strict --filename=-"
        yield lambda objects: kubectl(*flags.split(), input=yaml.safe_dump_all(objects))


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


def test_the_pods_can_find_the_first_by_its_name():
    objects = render(OVERLAYS / "nvidia")
    job, service = only("Job", objects), only("Service", objects)
    pod, name = job["spec"]["template"], service["metadata"]["name"]

    assert service["spec"]["clusterIP"] == "None" and pod["spec"]["subdomain"] == name
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert {"name": "PET_MASTER_ADDR", "value": f"{job['metadata']['name']}-0.{name}"} in pod["spec"]["containers"][0][
        "env"
    ]


def test_preemption_is_not_counted_and_a_wrong_setting_not_retried():
    rules = only("Job", render(OVERLAYS / "cpu"))["spec"]["podFailurePolicy"]["rules"]

    assert rules[0] == {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    assert {code: rule["action"] for rule in rules[1:] for code in rule["onExitCodes"]["values"]} == {
        WRONG_SETTINGS: "FailJob",
        RUN_AGAIN: "Ignore",
    }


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
