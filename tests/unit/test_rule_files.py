"""Rule files as people save them, the schema, and the `rules` command."""

import copy
import json
import re

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from gpuwarden.model.errors import UserError
from gpuwarden.policy import parser
from gpuwarden.policy.conditions import OPERATORS
from gpuwarden.policy.json_schema import json_schema
from gpuwarden.policy.printer import as_yaml
from gpuwarden.policy.rules import load_rules
from gpuwarden.session import rules as command
from gpuwarden.sources.detect import open_records
from tests.support import cli
from tests.support.analysis import BUILT_IN_RULES, Analysed
from tests.support.needs import FIXTURES, ROOT
from tests.support.rules import ON_CALLS, rule_of

SAMPLE = FIXTURES / "rules-v1-windows.yaml"
TEXT = SAMPLE.read_text() + "---\n" + (FIXTURES / "rules-v1.yaml").read_text()
DOCUMENTS = list(YAML(typ="safe").load_all(TEXT))


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return list(map(reordered, value)) if isinstance(value, list) else value


def as_text(documents):
    return "\n---\n".join(map(json.dumps, documents))


def findings_with(tmp_path, data):
    (tmp_path / "site.yaml").write_bytes(data)
    rules = load_rules([tmp_path / "site.yaml"])
    findings = Analysed(open_records(FIXTURES / "capture-v1.capture"), rules).findings
    return findings, [(rule.id, rule.title, rule.message.template) for rule in rules]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        f"---\n{TEXT}---\n".encode(),
        as_text(reordered(DOCUMENTS)).encode(),
        "---\n".join(f"\ufeff{part}" for part in TEXT.split("---\n")).encode(),
    ],
    ids=["crlf", "bom", "utf-16", "separators", "key-order", "joined-files-with-boms"],
)
def test_how_a_file_is_saved_changes_nothing(tmp_path, data):
    findings, rules = findings_with(tmp_path, data)
    assert (findings, rules) == findings_with(tmp_path, TEXT.encode())
    severities = {finding.rule: finding.severity for finding in findings}
    assert severities["debugger-writes-gpu-memory"] == "info"
    assert {"example-hook-opens", "example-write-offset"} <= set(severities)


def misspellings(value):
    """Each copy of the value with a letter doubled in one key."""
    children = value.items() if isinstance(value, dict) else ()
    for key, child in enumerate(value) if isinstance(value, list) else children:
        # Below these, the names are the driver's or the workload's.
        if isinstance(key, str) and key.startswith(("params", "variables")):
            continue
        if isinstance(key, str):
            yield key, {name + name[-1] * (name == key): v for name, v in value.items()}
        for right, changed in misspellings(child):
            whole = copy.copy(value)
            whole[key] = changed
            yield right, whole


@pytest.mark.parametrize("document", DOCUMENTS, ids=range(len(DOCUMENTS)))
def test_every_misspelt_key_is_an_error_with_the_right_one(tmp_path, document):
    wrong = list(misspellings(document))
    assert len(wrong) >= len(document)
    for right, changed in wrong:
        (tmp_path / "site.yaml").write_text(json.dumps(changed))
        with pytest.raises(UserError, match=rf"site.yaml:1: .*did you mean '{right}'\?"):
            load_rules([tmp_path / "site.yaml"])


def test_the_schema_takes_the_samples_and_no_misspelt_key():
    validator = Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    for document in DOCUMENTS:
        validator.validate(document)
        without_examples = {key: value for key, value in document.items() if key != "examples"}
        assert [key for key, bad in misspellings(without_examples) if validator.is_valid(bad)] == []


def test_the_schema_has_the_parsers_keys():
    definitions = json_schema()["$defs"]

    def keys(*names):
        return {key for name in names for key in definitions[name]["properties"]}

    assert keys("rule", "settings") == set(parser.RULE_KEYS)
    assert keys("override", "settings") == set(parser.OVERRIDE_KEYS)
    assert keys("step") == set(parser.STEP_KEYS)
    assert keys("exception") == set(parser.EXCEPTION_KEYS)
    assert set(definitions["test"]["anyOf"][1]["properties"]) == set(OPERATORS)


def test_the_manuals_rules_load(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.DOTALL)
    (tmp_path / "site.yaml").write_text("---\n".join(blocks))
    in_force = {rule.id for rule in load_rules([tmp_path / "site.yaml"])}
    built_in = {rule.id for rule in BUILT_IN_RULES}
    assert (len(in_force - built_in), built_in - in_force) == (3, {"compute-without-libcuda"})


def test_what_show_prints_loads_to_the_same_rule():
    for rule in load_rules([SAMPLE]):
        assert rule_of(as_yaml(rule)) == rule


def test_show_prints_the_rule_that_a_config_puts_in_force(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'rules = ["{SAMPLE}"]')
    shown = cli.gpuwarden("rules", "show", "hook-opens-network", "--config", config).stdout
    assert shown.startswith(f"# Built in\n# Overridden at {SAMPLE}:42\n")
    rule = YAML(typ="safe").load(shown)
    assert rule["severity"] == "info"
    assert rule["exceptions"] == [{"name": "lab", "when": {"container.namespace": "lab"}}]


def test_list_says_what_is_off_and_where_a_rule_is_from(tmp_path, capfd):
    path = tmp_path / "site.yaml"
    path.write_text(ON_CALLS + "---\nversion: 1\noverride: hook-opens-network\nenabled: false")
    command.list_rules([path], as_json=False)
    rows = [" ".join(line.split()) for line in capfd.readouterr().out.splitlines()]
    assert {f"mine low alert {path}:1", "hook-opens-network high off built in, overridden"} < {
        *rows
    }
    command.list_rules([], as_json=True)
    listed = [json.loads(line)["id"] for line in capfd.readouterr().out.splitlines()]
    assert {rule.id for rule in BUILT_IN_RULES} <= set(listed)


def test_check_warns_of_names_that_no_driver_has(tmp_path, capfd):
    path = tmp_path / "site.yaml"
    match = "match: {status: [NV_OK, NV_ERR_NOT_SUPORTED], params.hClient: 1, params.hObjekt: 1}"
    path.write_text(ON_CALLS + match)
    command.check([path])
    status, parameter, verdict = capfd.readouterr().out.splitlines()
    assert status.endswith("'NV_ERR_NOT_SUPORTED'; did you mean 'NV_ERR_NOT_SUPPORTED'?")
    assert parameter.endswith("'hObjekt'; did you mean 'hObject'?")
    assert verdict.startswith("No errors in 1 file: 1 rule of your own")


def test_test_names_every_example_that_fails(tmp_path):
    path = tmp_path / "site.yaml"
    examples = "examples:\n  match:\n  - {name: a}\n  - {name: b}\n  benign:\n  - {name: a}\n"
    path.write_text(ON_CALLS + "match: {name: a}\n" + examples)
    process = cli.gpuwarden("rules", "test", path)
    cli.assert_refused(process, "2 of 3 examples failed")
    assert process.stdout.splitlines() == [
        f"{path}:10: the rule 'mine' misses this example.",
        f"{path}:12: the rule 'mine' matches this benign example.",
    ]
