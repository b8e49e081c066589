"""A stand-in for the scheduler, the kubelets and the DNS of one namespace. A pod's command runs as a local process."""

import base64
import re
from collections import defaultdict
from datetime import datetime, timezone

import yaml

from tests.cluster.pods import outside
from tests.cluster.tools import free_ports, until

JOB, INDEX = "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def as_job(given):
    """Return the Job that JobSet's controller would make of a JobSet, or any other object as it is."""
    if given["kind"] != "JobSet":
        return given
    name, [replicated] = given["metadata"]["name"], given["spec"]["replicatedJobs"]
    spec = replicated["template"]["spec"]
    spec["template"]["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] = name
    spec["template"]["spec"]["subdomain"] = name
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"{name}-{replicated['name']}-0"},
        "spec": spec,
    }


class Kubelet:
    """It acts only within `until`. Each pod gets a node of its own, with the pod's name."""

    def __init__(self, api, namespace, start, folder):
        self.api, self.namespace, self.start, self.folder = api, namespace, start, folder
        self.path = f"/api/v1/namespaces/{namespace}"
        self.mounts = {}  # for what is not an empty folder
        self.files = {}  # of the image, by their paths there
        self.unscheduled = set()  # indexes
        self.started = defaultdict(list)  # each index's processes, by (job, index)
        self._running, self._ports = {}, defaultdict(lambda: free_ports(1)[0])
        api("/api/v1/namespaces", "POST", {"metadata": {"name": namespace}})

    def kubectl(self, *arguments, **options):
        done = self.api.kubectl(f"--namespace={self.namespace}", *arguments, **options)
        assert done.returncode == 0, done.stderr

    def apply(self, objects):
        self.kubectl("apply", "--filename=-", input=yaml.safe_dump_all(map(as_job, objects)))

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.api(f"{self.path}/pods")["items"]}

    def status(self, job):
        return self.api(f"/apis/batch/v1/namespaces/{self.namespace}/jobs/{job}")["status"]

    def until(self, condition):
        return until(lambda: self._sync() or condition(), self.logs)

    def logs(self):
        return "\n".join(f"{each.pod}: {each.log.read_text()}" for own in self.started.values() for each in own)

    def process(self, job, index, number=0):
        """Wait for that index's first pod, or for a replacement."""
        return self.until(lambda: self.started[job, index][number:])[0]

    def end_of(self, job):
        """Wait for the condition Complete or Failed, and return it."""
        ends = "Complete", "Failed"
        return self.until(lambda: [each for each in self.status(job).get("conditions", ()) if each["type"] in ends])[0]

    def evict(self, process):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": process.pod}}
        self.api(f"{self.path}/pods/{process.pod}/eviction", "POST", eviction)

    def lose_node(self, process):
        """Nothing more is heard of it. Nodes send no heartbeats here, so this marks their end instead."""
        self._running.pop(process.pod).vanish()
        silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
        self.api(f"/api/v1/nodes/{process.pod}/status", "PATCH", {"status": silent})

    def _sync(self):
        for name, pod in self.pods().items():
            meta, process = pod["metadata"], self._running.get(name)
            index, deleted = int(meta["annotations"][INDEX]), "deletionTimestamp" in meta
            if "nodeName" not in pod["spec"] and not deleted and index not in self.unscheduled:
                self.api("/api/v1/nodes", "POST", {"metadata": {"name": name}, "status": READY})
                self.api(
                    f"{self.path}/pods/{name}/binding", "POST", {"metadata": {"name": name}, "target": {"name": name}}
                )
                process = self._running[name] = self.start(*self._container(pod))
                process.pod, process.stopping = name, False
                self.started[meta["labels"][JOB], index].append(process)
                self._report(pod, "Running", {"running": {}})
            elif process and process.poll() is not None:
                code = process.returncode if process.returncode >= 0 else 128 - process.returncode
                ended = {"exitCode": code, "finishedAt": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"}
                self._report(pod, "Failed" if code else "Succeeded", {"terminated": ended})
                del self._running[name]
            elif process and deleted and not process.stopping:
                process.stopping = True
                process.terminate()
            elif deleted and pod["status"]["phase"] in ("Failed", "Succeeded") and not meta.get("finalizers"):
                self.kubectl("delete", "pod", name, "--force", "--wait=false", "--ignore-not-found")

    def _report(self, pod, phase, state):
        [container] = pod["spec"]["containers"]
        status = {"phase": phase, "containerStatuses": [{"name": container["name"], "state": state}]}
        self.api(f"{self.path}/pods/{pod['metadata']['name']}/status", "PATCH", {"status": status})

    def _container(self, pod):
        """Return its command and its environment, with this machine's paths, address and port for the cluster's."""
        meta, spec, environment = pod["metadata"], pod["spec"], {}
        [container], job = spec["containers"], meta["labels"][JOB]
        local = {mount["mountPath"]: self.folder / meta["name"] / mount["name"] for mount in container["volumeMounts"]}
        local |= {path: self.mounts[path] for path in local.keys() & self.mounts} | {"29500": self._ports[job]}
        local |= self.files
        del local["/tmp"]  # the tests' own files are there
        if "jobset.sigs.k8s.io/jobset-name" in meta["labels"] or any(
            service["metadata"]["name"] == spec.get("subdomain")
            and service["spec"]["clusterIP"] == "None"
            and service["spec"]["selector"].items() <= meta["labels"].items()
            for service in self.api(f"{self.path}/services")["items"]
        ):
            local[f"{spec['hostname'].rpartition('-')[0]}-0.{spec['subdomain']}"] = "127.0.0.1"

        def expanded(text):
            return re.sub(r"\$\$|\$\((\w+)\)", lambda m: environment.get(m[1], m[0]) if m[1] else "$", text)

        def localized(text):
            return re.sub(rf"(?<![^ ])({'|'.join(map(re.escape, local))})\b", lambda name: str(local[name[0]]), text)

        for source in container["envFrom"]:
            if "secretRef" in source:
                secret = self.api(f"{self.path}/secrets/{source['secretRef']['name']}")["data"]
                environment |= {name: base64.b64decode(value).decode() for name, value in secret.items()}
            else:
                environment |= self.api(f"{self.path}/configmaps/{source['configMapRef']['name']}")["data"]
        for variable in container["env"]:
            if "valueFrom" in variable:
                kind, key = re.fullmatch(
                    r"metadata\.(\w+)\['(.+)'\]", variable["valueFrom"]["fieldRef"]["fieldPath"]
                ).groups()
                environment[variable["name"]] = meta[kind][key]
            else:
                environment[variable["name"]] = expanded(variable["value"])
        given = {name: localized(value) for name, value in environment.items()}
        assert given.get("PET_MASTER_ADDR", "127.0.0.1") == "127.0.0.1", "no Service gives the first pod that name"
        return [localized(expanded(argument)) for argument in container["args"]], outside() | given
