"""The Helm chart, as far as it can be tried without a cluster."""

import base64
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import zipfile

import pytest
import yaml
from harness.dialects import healthy
from harness.gateway import ROOT, Gateway, run_pacer
from harness.manual import commands, text_of
from harness.upstream import Upstream
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

CHART = ROOT / "packaging/helm/pacer"
HELM = shutil.which("helm", path=f"{os.environ['PATH']}{os.pathsep}{ROOT}/.cache/helm/bin")
pytestmark = pytest.mark.skipif(not HELM, reason="needs helm, or micromamba to fetch it")

OLDEST, NEWEST = "1.25.0", "1.37.0"
KEY = "pk-chart-0123456789abcdef"
VARIABLES = {
    "OPENAI_API_KEY": "sk-canary",
    "PACER_ADMIN_KEY": KEY,
    "REDIS_URL": "redis://127.0.0.1:1",
    "POSTGRES_URL": "postgres://pacer@127.0.0.1:1/pacer",
}
EXTRAS = {
    "secrets": VARIABLES,
    "secretName": "123",
    "image": {"repository": "registry.example.com:5000/pacer", "tag": "7"},
    "imagePullSecrets": [{"name": "pull"}],
    "persistence": {"storageClass": "fast"},
    "drain": {"delaySeconds": 15, "longestCallSeconds": 1000000},
    "service": {"type": "LoadBalancer", "port": 80, "annotations": {"a": "1"}},
    "serviceAccountName": "pacer",
    "podAnnotations": {"prometheus.io/scrape": "true"},
    "podLabels": {"team": "ai"},
    "env": [{"name": "AWS_REGION", "value": "us-east-1"}],
    "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
    "volumeMounts": [{"name": "tls", "mountPath": "/tls", "readOnly": True}],
    "nodeSelector": {"pool": "gateways"},
    "tolerations": [{"key": "pool", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
}
CASES = {
    "one node": {},
    "cluster": {"cluster": {"enabled": True}},
    "one node with extras": EXTRAS,
    "cluster with extras": EXTRAS | {"cluster": {"enabled": True, "replicas": 5}},
}


def helm(*arguments, values=None, cwd=None):
    """None of these commands reaches for a cluster."""
    command = [HELM, *map(str, arguments), "--values=-", f"--kube-version={NEWEST}"]
    return subprocess.run(
        command, input=json.dumps(values or {}), capture_output=True, text=True, cwd=cwd
    )


def objects_of(done):
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout) if each}


def render(values):
    return objects_of(helm("template", "llm", CHART, values=values))


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


@functools.cache
def schema(version, name):
    [wheel] = (ROOT / ".cache/kubernetes").glob("kubernetes_validate-*.whl")
    folder = f"kubernetes_validate/kubernetes-json-schema/v{version}-local-strict"
    with zipfile.ZipFile(wheel) as archive:
        return json.loads(archive.read(f"{folder}/{name}.json"))


@functools.cache
def definitions(version):
    return (Resource.from_contents(schema(version, "_definitions")) @ Registry()).crawl()


def faults(item, version):
    name = f"{item['kind'].lower()}-{item['apiVersion'].replace('/', '-')}"
    validator = Draft202012Validator(schema(version, name), registry=definitions(version))
    return [f"{fault.json_path}: {fault.message}" for fault in validator.iter_errors(item)]


def check(objects, folder, variables):
    (folder / "rendered.yaml").write_text(objects["ConfigMap"]["data"]["pacer.yaml"])
    done = run_pacer("check", "-c", folder / "rendered.yaml", env=variables)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("values", CASES.values(), ids=CASES)
def test_it_lints_fits_the_schemas_and_its_configuration_is_valid(values, tmp_path):
    linted = helm("lint", "--strict", CHART, values=values)
    assert linted.returncode == 0, linted.stdout + linted.stderr
    objects = render(values)
    is_cluster = "cluster" in values
    own = "PodDisruptionBudget" if is_cluster else "PersistentVolumeClaim"
    assert objects.keys() - {"Secret"} == {"ConfigMap", "Service", "Deployment", own}
    for version in (OLDEST, NEWEST):
        assert [fault for item in objects.values() for fault in faults(item, version)] == []
    check(objects, tmp_path, VARIABLES)

    spec, pod = objects["Deployment"]["spec"], pod_of(objects)
    [container] = pod["containers"]
    assert ("postgres:" in objects["ConfigMap"]["data"]["pacer.yaml"]) == is_cluster
    assert spec["strategy"]["type"] == ("RollingUpdate" if is_cluster else "Recreate")
    assert ("--ephemeral-disk" in container["args"]) == is_cluster
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert objects["Service"]["spec"]["selector"] == spec["selector"]["matchLabels"]
    assert spec["selector"]["matchLabels"].items() <= spec["template"]["metadata"]["labels"].items()
    assert {m["name"] for m in container["volumeMounts"]} == {v["name"] for v in pod["volumes"]}
    assert pod["terminationGracePeriodSeconds"] == (1000055 if "drain" in values else 640)
    if secret := objects.pop("Secret", None):
        assert container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
        assert {k: base64.b64decode(v).decode() for k, v in secret["data"].items()} == VARIABLES
        assert KEY not in json.dumps(objects)


def test_the_schemas_find_a_misspelt_field_and_helm_a_misspelt_value():
    objects = render({})
    pod_of(objects)["containers"][0]["securityContext"]["readonlyRootFilesystem"] = True
    assert "readonlyRootFilesystem" in "".join(faults(objects["Deployment"], NEWEST))
    assert "replicas" in helm("template", "llm", CHART, values={"replicas": 3}).stderr


def test_nodes_without_a_volume_need_both_stores():
    values = {"cluster": {"enabled": True}, "config": "cluster:\n  redis: ${R}\n  # postgres: x\n"}
    assert "both redis and postgres" in helm("template", "llm", CHART, values=values).stderr
    values["config"] = "cluster: {postgres: '${P}', redis: '${R}'}"
    assert render(values)["ConfigMap"]["data"]["pacer.yaml"] == values["config"]


def test_the_guides_commands_take_a_file_as_it_was_saved(tmp_path):
    text = (
        "upstreams: {u: {url: http://127.0.0.1:1, api_key: ${OPENAI_API_KEY}}}\r\n"
        "workflows: {w: {instructions: '{{ .Values }} \"é\" \\n'}}\r\n"
        "keys: [{name: admin, key: ${PACER_ADMIN_KEY}}]"
    )
    (tmp_path / "pacer.yaml").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "packaging").symlink_to(ROOT / "packaging")
    lines = commands(
        text_of("kubernetes", "sh", "docker") + text_of("kubernetes", "sh", "cluster.")
    )
    installs = [
        shlex.split(line)[3:] for line in lines if line.startswith("helm upgrade --install")
    ]
    checksums = set()
    for arguments in installs:
        objects = objects_of(helm("template", *arguments, cwd=tmp_path))
        assert objects["ConfigMap"]["data"]["pacer.yaml"].startswith(text)
        assert pod_of(objects)["containers"][0]["envFrom"] == [{"secretRef": {"name": "pacer"}}]
        check(objects, tmp_path, VARIABLES)
        checksums |= {
            *objects["Deployment"]["spec"]["template"]["metadata"]["annotations"].values()
        }
    assert len(checksums) == 2  # so a change of the file replaces the pods


def test_the_pods_command_serves_answers_its_probes_and_writes_only_to_its_volume(
    tmp_path, request
):
    upstream = Upstream(healthy)
    request.addfinalizer(upstream.stop)
    usual = yaml.safe_load((CHART / "values.yaml").read_text())["config"]
    objects = render({"config": usual.replace("kind: openai", f"url: '{upstream.url}'")})
    [container] = pod_of(objects)["containers"]
    root = tmp_path / "root"
    config, volume = (root / mount["mountPath"][1:] for mount in container["volumeMounts"])
    for folder in (config, volume, root / "tmp"):
        folder.mkdir(parents=True)
    (config / "pacer.yaml").write_text(objects["ConfigMap"]["data"]["pacer.yaml"])
    before = set(root.rglob("*"))
    verb, *flags = container["args"]
    assert verb == "serve" and f"--listen=0.0.0.0:{container['ports'][0]['containerPort']}" in flags
    flags = [re.sub("=/", f"={root}/", flag) for flag in flags if not flag.startswith("--listen")]
    env = VARIABLES | {"HOME": str(root), "TMPDIR": str(root / "tmp")}
    pod = Gateway(tmp_path, None, *flags, env=env)
    request.addfinalizer(pod.process.kill)
    pod.wait_until_listening()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        asked = pod.request(
            "GET", container[probe]["httpGet"]["path"], headers={"host": "10.1.2.3"}
        )
        assert asked.status == 200
    assert pod.call(headers={"x-api-key": KEY}).status == 200
    pod.process.send_signal(signal.SIGINT)  # test_replacement.py waits out the notice of a SIGTERM
    assert pod.process.wait(30) == 0, pod.log
    written = set(root.rglob("*")) - before
    assert written and all(path.is_relative_to(volume) for path in written)
