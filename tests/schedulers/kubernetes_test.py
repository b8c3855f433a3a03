"""The example manifest's command and variables, with the test in the place of Kubernetes."""

import json
import os

from tests.harness import ROOT
from tests.schedulers.island import ROLL_CALL, Island, roll_of

PYTHON = os.environ["RANKWATCH_FRAMEWORKS_PREFIX"] + "/bin/python"
TO_JSON = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(sys.argv[1]))))"
MANIFEST = (ROOT / "examples/cluster/indexed-job.yaml").read_text()


def start_pods(space, manifest):
    parsed = json.loads(space.command(PYTHON, "-c", TO_JSON, manifest).finish(0).stdout)
    secret, service, job = parsed
    template = job["spec"]["template"]
    (container,) = template["spec"]["containers"]
    count = job["spec"]["completions"]
    # What Kubernetes asks before it gives each pod an index and a name.
    assert (job["spec"]["completionMode"], job["spec"]["parallelism"]) == ("Indexed", count)
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert service["metadata"]["name"] == template["spec"]["subdomain"]
    names = [f"{job['metadata']['name']}-{i}.{service['metadata']['name']}" for i in range(count)]

    env = {"HOME": ""}
    for variable in container["env"]:
        reference = variable["valueFrom"]["secretKeyRef"]
        assert reference["name"] == secret["metadata"]["name"]
        env[variable["name"]] = secret["stringData"][reference["key"]]
    # -n auto counts these.
    env["CUDA_VISIBLE_DEVICES"] = "0,1"
    space.script(ROLL_CALL, "train.py")
    island = Island(space, *names)
    return [
        island.command(*container["command"], env=env | {"JOB_COMPLETION_INDEX": index})
        for index in range(count)
    ]


def test_the_pods_form_one_job(space):
    pods = start_pods(space, MANIFEST.replace("CHANGE-ME\n", "0123456789abcdef" * 4 + "\n"))
    assert [pod.finish(0).stdout for pod in pods] == [roll_of(2, 2), ""]
    assert "from the Indexed Job: this is node 1 of 2" in pods[1].stderr


def test_the_placeholder_is_refused_as_a_token(space):
    for pod in start_pods(space, MANIFEST):
        assert "the token in RANKWATCH_TOKEN has 9 characters" in pod.finish(2).stderr
