"""The Falco and OCSF formats."""

import json
import re
from datetime import datetime

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchema, OcsfJsonSchemaEmbedded, get_ocsf_schema

from gpuwarden.outputs.alerts import render
from tests.support import cli
from tests.support.findings import HOSTILE, SHOWN, bare, hostile, ordinary, recorded
from tests.support.needs import FIXTURES

SEVERITIES = ("info", "low", "medium", "high", "critical")
# What Falcosidekick's types.go and handlers.go demand of a request.
FALCO_PRIORITIES = {"Critical", "Error", "Warning", "Notice", "Informational"}


def falco(finding):
    return json.loads(render(finding, "falco"))


def ocsf(finding):
    return json.loads(render(finding, "ocsf"))


def samples():
    unknown = dict.fromkeys(("node", "time", "container", "advice"))
    return [
        *recorded(),
        hostile(),
        bare(),
        ordinary(**unknown, process={"pid": None}, references=[], evidence=[]),
        ordinary(references=["ATT&CK T1574.006", HOSTILE], count=7, would="deny"),
        *(ordinary(severity=severity) for severity in SEVERITIES),
        *(ordinary(action=action) for action in ("denied", "killed")),
    ]


@pytest.fixture(scope="module")
def published():
    return get_ocsf_schema(version="1.8.0")


@pytest.fixture(scope="module")
def validator(published):
    schemas = OcsfJsonSchemaEmbedded(OcsfJsonSchema(published))
    schema = schemas.get_class_schema("detection_finding", ocsf(bare())["metadata"]["profiles"])
    return jsonschema.Draft202012Validator(schema)


def test_ocsf_meets_the_published_schema(validator):
    for finding in samples():
        assert [error.message for error in validator.iter_errors(ocsf(finding))] == []
    assert not validator.is_valid(ocsf(bare()) | {"invented": 1})
    assert not validator.is_valid(ocsf(bare()) | {"finding_info": {}})


def test_ocsf_captions_are_the_schemas(published):
    attributes = published["classes"]["detection_finding"]["attributes"]
    for record in map(ocsf, samples()):
        for key, value in record.items():
            if "enum" in attributes[key] and value != 99:
                caption = attributes[key]["enum"][str(value)]["caption"]
                assert record[attributes[key]["sibling"]] == caption


def test_ocsf_values():
    record = ocsf(ordinary(time="2001-09-09T01:46:40.123999Z"))
    assert (record["time"], record["severity_id"]) == (1_000_000_000_123, 5)
    assert record["finding_info"]["uid"] == ordinary()["id"]
    assert record["finding_info"]["attacks"] == [{"technique": {"uid": "T1611"}}]
    assert {"cve": {"uid": "CVE-2025-23266"}} in record["vulnerabilities"]
    assert {"type": "pod", "name": "train-0"} in record["resources"]
    (evidence,) = record["evidences"]
    assert evidence["process"]["user"] == {"uid": "0"}
    assert evidence["data"] == ordinary()["evidence"][0]


def test_only_a_denial_is_called_denied():
    actions = ("alert", "killed", "denied")
    assert [ocsf(bare(action=action))["action_id"] == 2 for action in actions] == [0, 0, 1]


def test_falco_alerts_have_what_falcosidekick_demands():
    for alert in map(falco, samples()):
        assert alert["rule"]
        assert alert["priority"] in FALCO_PRIORITIES
        assert datetime.fromisoformat(alert["time"]).tzinfo
        assert {type(value) for value in alert["output_fields"].values()} in ({str}, {str, int})


def test_falco_values():
    alert = falco(ordinary(time="2001-09-09T03:46:40+02:00", message="Hello."))
    assert alert["time"] == "2001-09-09T01:46:40.000000000Z"
    assert alert["output"] == "01:46:40.000000000: Critical Hello."
    assert alert["hostname"] == "example"
    expected = {"k8s.ns.name": "research", "k8s.pod.name": "train-0", "user.uid": 0}
    assert expected.items() <= alert["output_fields"].items()
    assert falco(bare())["output_fields"]["container.id"] == "host"


@pytest.mark.parametrize("name", ["jsonl", "falco", "ocsf"])
def test_a_hostile_finding_is_one_line_of_printable_ascii(name):
    assert re.fullmatch(rb"[ -~]+", render(hostile(), name))


def test_hostile_text_is_escaped_for_people_and_exact_in_evidence():
    alert, record = falco(hostile()), ocsf(hostile())
    assert alert["output"].endswith(SHOWN)
    assert alert["output_fields"]["proc.name"] == alert["hostname"] == SHOWN
    assert record["message"] == record["evidences"][0]["process"]["name"] == SHOWN
    assert record["evidences"][0]["data"]["path"] == HOSTILE


@pytest.mark.parametrize(("name", "shape"), [("falco", falco), ("ocsf", ocsf)])
def test_replay_writes_findings_only(name, shape):
    capture = FIXTURES / "capture-v1.capture"
    process = cli.gpuwarden("replay", capture, "--format", name, "--fail-on", "high")
    assert process.returncode == 3, process.stderr
    assert list(map(json.loads, process.stdout.splitlines())) == list(map(shape, recorded()))
