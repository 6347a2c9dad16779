"""`audit FILE...`: the kinds of file, and what is found in each."""

import json
import os
from collections import Counter

import pytest

from gpuwarden.audit import folders
from gpuwarden.audit.auditor import audit_files
from gpuwarden.audit.installed import given_runtimes
from tests.support.cli import Report, assert_refused, gpuwarden

INHERITS = "hook-inherits-container-env"
CDI = """\
cdiVersion: 0.5.0
kind: example.com/gpu
devices:
- name: "0"
  containerEdits:
    hooks:
    - hookName: {stage}
      path: /opt/absent/hook
      {env}
"""
OCI = """\
{{"ociVersion": "1.0.2",
 "hooks": {{
  "{stage}": [
   {{"path": "/opt/absent/hook"{env}}}]}}}}
"""
HOOKS_D = """\
{{"version": "1.0.0",
 "hook": {{"path": "/opt/absent/hook"{env}}},
 "when": {{"always": true}}, "stages": ["{stage}"]}}
"""
BARE_CDI = CDI.format(stage="createContainer", env="")
BARE_OCI = OCI.format(stage="createContainer", env="")
SAFE_CONFIG = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
RISKY_CONFIG = SAFE_CONFIG + '[nvidia-container-cli]\nldconfig = "/sbin/ldconfig"\n'


@pytest.fixture
def audit(tmp_path):
    def run(content, *runtimes, name="sample"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return audit_files([str(path)], given_runtimes(runtimes or ["runc=1.1.5"]))

    return run


def found(report):
    assert report.problems == []
    return [(finding.rule, finding.line) for finding in report.findings]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (BARE_CDI, 7),
        (CDI.format(stage="createContainer", env="env: []"), 7),
        (CDI.format(stage="createContainer", env="env:"), 7),
        (BARE_OCI, 4),
        (OCI.format(stage="createContainer", env=', "env": null'), 4),
        (OCI.format(stage="CreateContainer", env=""), 4),
        (HOOKS_D.format(stage="createContainer", env=""), 2),
        (HOOKS_D.format(stage="createContainer", env=', "env": []'), 2),
        ('{"hook": "/opt/absent/hook", "stage": ["createContainer"]}', 1),
        ('{"createContainer": [{"path": "/opt/absent/hook"}]}', 1),
        ("hooks:\n- {hookName: createContainer, path: /opt/absent/hook}", 2),
        ('[\n{"hookName": "createContainer", "path": "/opt/absent/hook"}]', 2),
        ("hookName: createContainer\npath: /opt/absent/hook", 1),
        ("cdiVersion: 0.5.0\n---\n" + BARE_CDI, 9),
    ],
)
def test_a_create_container_hook_without_env_is_high(audit, content, line):
    report = audit(content)
    assert found(report) == [(INHERITS, line)]
    assert report.findings[0].severity == "high"
    assert "CVE-2025-23266" in report.findings[0].message


@pytest.mark.parametrize(
    "content",
    [
        CDI.format(stage="createContainer", env="env: [A=b]"),
        CDI.format(stage="createRuntime", env=""),
        OCI.format(stage="createContainer", env=', "env": []'),
        OCI.format(stage="prestart", env=""),
        OCI.format(stage="startContainer", env=""),
        HOOKS_D.format(stage="createContainer", env=', "env": ["A=b"]'),
        HOOKS_D.format(stage="prestart", env=""),
        '{"ociVersion": "1.0.2", "hooks": null}',
    ],
)
def test_other_hooks_raise_nothing(audit, content):
    assert found(audit(content)) == []


@pytest.mark.parametrize(
    ("runtimes", "exposed"),
    [
        ("runc=1.0.0-rc93", True),
        ("runc=1.2.8", True),
        ("runc=v1.1.12-0ubuntu3.1", True),
        ("crun=1.28 runc=1.1.5+ds1", True),
        ("runc=1.3.0-rc.1", False),
        ("runc=1.3", False),
        ("runc=1.10.0", False),
        ("crun=1.8.1", False),
    ],
)
def test_the_runtime_decides(audit, runtimes, exposed):
    report = audit(BARE_CDI, *runtimes.split())
    assert found(report) == [(INHERITS, 7)] * exposed
    assert ("Not exposed under" in " ".join(report.notes)) != exposed


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('[nvidia-container-cli]\nldconfig = "/sbin/ldconfig"', ("high", 3)),
        ('[nvidia-container-cli]\nldconfig = "@/opt/absent/ldconfig"', None),
        ('[nvidia-container-cli]\n#ldconfig = "/sbin/ldconfig"', None),
        ('[nvidia-container-cli]\nldconfig = ""', None),
        ("[features]\nallow-ldconfig-from-container = true", ("medium", 3)),
        ("[features]\nallow-ldconfig-from-container = false", None),
        ("features.allow-cuda-compat-libs-from-container = true", ("high", 2)),
        ("\nfeatures = {allow-cuda-compat-libs-from-container = true}", ("high", 3)),
        ("[other]\nallow-cuda-compat-libs-from-container = true", None),
        ('[nvidia-container-runtime.modes.legacy]\ncuda-compat-mode = "mount"', ("high", 3)),
        ('[nvidia-container-runtime.modes.legacy]\ncuda-compat-mode = "hook"', None),
        ('a = """\ndisable-require = true\n["""\nb = [\n1.5]\ndisable-require = true', ("low", 7)),
        ("disable-require = false", None),
        ('[[a]]\n[ "nvidia-container-cli" ] # [\n  "no-cgroups"=true', ("low", 4)),
        ("[nvidia-container-cli]\nno-cgroups = false", None),
    ],
)
def test_settings(audit, settings, expected):
    report = audit(SAFE_CONFIG + settings)
    assert report.problems == []
    assert [(f.severity, f.line) for f in report.findings] == ([expected] if expected else [])


def test_choosing_gpus_by_variable_is_low_also_by_default(audit):
    assert found(audit(SAFE_CONFIG.replace("false", "true"))) == [("gpus-by-environment", 1)]
    assert found(audit("# all defaults\n", name="config.toml")) == [("gpus-by-environment", None)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("# é {\n" + BARE_CDI, 8),
        ("// é\n/* [\n */" + BARE_OCI.replace('": {', '":\t{ # "x'), 6),
        ("# é {\n" + RISKY_CONFIG, 4),
    ],
)
def test_encodings_endings_and_comments(audit, content, line, ending, encoding):
    assert [at for _, at in found(audit(content.replace("\n", ending).encode(encoding)))] == [line]


def test_content_outranks_the_name(audit):
    assert found(audit(BARE_CDI, name="a.toml")) == [(INHERITS, 7)]
    assert found(audit(BARE_CDI, name="a.json")) == [(INHERITS, 7)]
    assert found(audit(RISKY_CONFIG, name="a.yaml")) == [("ldconfig-from-container", 3)]


@pytest.mark.parametrize(
    ("content", "line", "phrase"),
    [
        ('{"hooks": {\n"prestart": [],\n}}', 2, "comma"),
        ('{"hooks": {\n"prestart": []\n"poststop": []}}', 3, "expected ','"),
        ('{"hooks":\n{"prestart": [\n', 2, "end of the file"),
        ('{"hooks":\n"a\n"}', 2, "not closed"),
        ('{"hooks": {}}\n{}', 2, "JSON"),
        ('{"hooks": {},\n"hooks": {}}', 2, "twice"),
        ('{"hooks": {\n"prestart": {}}}', 2, "must be a list"),
        ('{"hooks": {"prestart": [\n{}]}}', 2, "no 'path'"),
        ('{"hooks": {"prestart": [\n{"path": "/\\u0000"}]}}', 2, "text"),
        ("cdiVersion: 0.5.0\ndevices:\n\t- name: a", 3, "YAML"),
        (CDI.format(stage="createContainr", env=""), 7, "did you mean 'createContainer'"),
        (CDI.format(stage="createContainer", env="env: A=b"), 9, "must be a list"),
        ("disable-require = false\n[features\n", 2, "TOML"),
        ('disable-require = false\na = [\n"b",\n\n', 2, "TOML"),
        ('\ndisable-require = "true"', 2, "true or false"),
        ("version = 2\n[plugins]", 1, "no setting of the NVIDIA"),
        ("apiVersion: v1\nkind: Pod", 1, "not a CDI spec"),
        ('a: 1\nb: "\\U00110000"', 2, "out of range"),
        ('a: 1\nb: "\\UFFFFFFFF"', 2, "out of range"),
        ("", 1, "empty"),
        ("a\n\0", 2, "not text"),
        pytest.param(BARE_OCI.replace("absent", "a" * 5_000), 4, "longer", id="long path"),
        pytest.param('{"a":\n' + "[" * 100_000, 2, "nested", id="deep JSON"),
        pytest.param("a = 1\nb = " + "[" * 100_000, 2, "nested", id="deep TOML"),
        pytest.param("a = 1\n" + "b." * 100_000 + "b = 1", 2, "nested", id="deep key"),
        pytest.param("a: 1\nb: " + "[" * 50 + "]" * 50, 2, "nested", id="deep YAML"),
    ],
)
def test_an_invalid_file_names_its_line(audit, content, line, phrase):
    (problem,) = audit(content).problems
    assert f"/sample:{line}: " in problem
    assert phrase in problem


def test_the_name_picks_the_error_only_when_the_first_line_is_broken(audit):
    assert ":1: this is not valid JSON" in audit("```\n" + BARE_OCI, name="a.json").problems[0]
    assert ":10: this is not valid YAML" in audit(BARE_CDI + "\t-", name="a.json").problems[0]


def test_size_is_bounded(audit):
    assert "1 MiB" in audit(BARE_CDI + "#" * (1 << 20)).problems[0]
    key = '"' + "k" * 100_000 + '": 1'
    (problem,) = audit(f"{{{key}, {key}}}").problems
    assert len(problem) < 10_000
    assert problem.endswith("is given twice.")
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
    assert "100,000 values" in audit("a0: &a0 1\n" + aliases).problems[0]


def test_real_files(data):
    """Toolkit 1.17.8 was the first to set env. Before 1.17.5 only CDI mode used these hooks."""
    files = [f for kind in ("cdi", "config", "oci") for f in (data / "toolkit" / kind).iterdir()]
    report = audit_files(list(map(str, files)), given_runtimes(["runc=1.1.5"]))
    (problem,) = report.problems
    assert "toolbox-hooks-10.json:10: " in problem
    serious = [f for f in report.findings if f.severity not in ("info", "low")]
    assert {finding.rule for finding in serious} == {INHERITS}
    assert {finding.file.rpartition("/")[2] for finding in serious} == {
        "aarch64-driver-535-shortened.json",
        *(f"toolbox-hooks-{n}.json" for n in ("00", "01")),
        *(f"toolbox-hooks-create-symlinks-{n}.json" for n in ("00", "04")),
        *(f"hooks-v{v}-cdi.json" for v in ("1.16.1", "1.17.1", "1.17.6", "1.17.7")),
        "hooks-v1.17.6_podman-v5.5.1-cdi.json",
        "hooks-v1.17.6-legacy.json",
    }


@pytest.fixture
def spec(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(BARE_CDI)
    return path


def test_an_invalid_file_does_not_lose_the_others(spec, tmp_path):
    bad = tmp_path / "bad.json"
    bad.write_text('{\n"hooks": }')
    options = ("--runtime", "runc=1.1.5", "--format", "jsonl", "--fail-on", "low")
    process = gpuwarden("audit", bad, spec, tmp_path / "absent", *options)
    assert_refused(process, f"{bad}:2: ", "absent: no such file")
    report = Report(process.stdout)
    (finding,) = report.findings
    assert (finding["file"], finding["line"], finding["action"]) == (str(spec), 7, "alert")
    assert finding.keys() >= {"schema_version", "node", "id", "time", "process", "container"}
    assert finding["evidence"] == []
    assert "nvidia-ctk cdi generate" in finding["advice"]
    assert (report.summary["findings"], report.summary["dropped"]) == (1, 0)
    assert f"{bad}:2" in report.notes


@pytest.mark.parametrize(("threshold", "status"), [("high", 3), ("critical", 0)])
def test_fail_on_and_output(spec, tmp_path, threshold, status):
    output = tmp_path / "report"
    output.write_text("stale\n" * 10_000)
    process = gpuwarden("audit", spec, "--runtime=runc=1.1.5", "--fail-on", threshold, "-o", output)
    assert (process.returncode, process.stdout, process.stderr) == (status, "", "")
    assert output.read_text().startswith("HIGH")
    assert f"{spec}:7: " in output.read_text()
    assert "stale" not in output.read_text()


def test_a_folder_stands_for_the_files_directly_in_it(spec, tmp_path):
    (tmp_path / "config.toml").write_text(RISKY_CONFIG)
    (tmp_path / "README.md").write_text("Not a spec.")
    (tmp_path / "rootfs.json").mkdir()
    (tmp_path / "rootfs.json/deeper.json").write_text(BARE_OCI)
    report = audit_files([str(tmp_path), str(spec)], given_runtimes(["runc=1.1.5"]))
    assert found(report) == [("ldconfig-from-container", 3), (INHERITS, 7)]
    assert report.files == [str(tmp_path / "config.toml"), str(spec)]


def test_a_fifo_in_a_folder_does_not_block(spec, tmp_path):
    os.mkfifo(tmp_path / "a.json")
    process = gpuwarden("audit", tmp_path, "--runtime=runc=1.1.5")
    assert_refused(process, "a.json: not a regular file")
    assert "1 file audited, and 1 could not be" in process.stdout


def test_no_report_is_written_when_nothing_was_audited(tmp_path):
    absent = [tmp_path / f"absent{number}" for number in range(6)]
    process = gpuwarden("audit", tmp_path, *absent, "--runtime=runc=1.1.5")
    assert_refused(process, f"{tmp_path} holds no .json", "; cannot read", "2 more")
    assert process.stdout == ""


def test_a_folder_is_bounded(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "ENTRY_LIMIT", 1)
    (tmp_path / "other").touch()
    (problem,) = audit_files([str(tmp_path)], given_runtimes(["crun=1.28"])).problems
    assert "more than the 1 entries" in problem


def test_a_flood_is_counted_and_hides_no_other_rule(spec, tmp_path):
    tmp_path.chmod(0o777)
    hooks = {"prestart": [{"path": f"{tmp_path}/{number}"} for number in range(1_500)]}
    hooks |= {f"stage{number}": [] for number in range(1_500)}
    flood = tmp_path / "flood.json"
    flood.write_text(json.dumps({"hooks": hooks}))
    report = Report(
        gpuwarden("audit", flood, spec, "--runtime=runc=1.1.5", "--format=jsonl").stdout
    )
    assert Counter(f["rule"] for f in report.findings) == {
        "writable-hook-program": 1_000,
        INHERITS: 1,
    }
    assert report.summary["losses"]["findings"] == 500
    assert report.summary["losses"]["notes"] >= 500
    assert report.summary["dropped"] == sum(report.summary["losses"].values())


def test_a_pipe_with_hostile_text():
    hook = {"path": "/opt/absent/\x1b[2J\ud800"}
    text = json.dumps({"hooks": {"createContainer": [hook]}})
    process = gpuwarden("audit", "/dev/stdin", "--runtime=runc=1.1.5", input=text)
    assert process.stdout.startswith("HIGH")
    assert "\x1b" not in process.stdout


@pytest.mark.parametrize("runtime", ["runc", "runc=new", "youki=0.5.0"])
def test_a_bad_runtime_is_refused(spec, runtime):
    assert_refused(gpuwarden("audit", spec, "--runtime", runtime), "runc=1.1.5", f"'{runtime}'")


def test_an_empty_name_is_not_the_current_folder(spec):
    assert_refused(gpuwarden("audit", "", cwd=spec.parent), "empty name")


def test_an_anchor_may_be_used_again_without_a_warning(spec):
    spec.write_text(BARE_CDI.replace("kind: ", "kind: &a ").replace("name: ", "name: &a "))
    process = gpuwarden("audit", spec, "--runtime=runc=1.1.5", "--fail-on=high")
    assert (process.returncode, process.stderr) == (3, "")


def test_the_output_may_not_be_an_input(spec):
    assert_refused(gpuwarden("audit", spec, "--runtime=runc=1.1.5", "-o", spec), "destroy")
    assert spec.read_text() == BARE_CDI
