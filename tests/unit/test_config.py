"""The daemon's settings, from files as people save them, variables and flags."""

import codecs
import re
from pathlib import Path

import pytest

from gpuwarden.model.errors import UserError
from gpuwarden.session.config import FIELDS, load, misspelt_variables, require_whole
from tests.support import cli
from tests.support.needs import FIXTURES, ROOT

KEYS = ['store = "state/findings.db"', "store_days = 7", "listen = 9477", 'format = "jsonl"']
WEBHOOK = ['type = "webhook"', 'url = "http://127.0.0.1:1/é"', "timeout = 2.5"]
PLAIN = "\n".join([*KEYS, "[[destinations]]", *WEBHOOK, ""])
STORE = 'store = "f.db"\n'
FILE = '[[destinations]]\ntype = "file"\npath = "/f"\n'
HOOK = '[[destinations]]\ntype = "webhook"\nurl = "http://127.0.0.1:1"\n'


@pytest.fixture
def read(tmp_path):
    def read(data, flags=None, **environment):
        path = tmp_path / "config.toml"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return load(path, flags or {}, environment)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.encode("utf-16"),
        b"# caf\xe9\n" + PLAIN.rstrip().encode(),
        "\n".join([*KEYS[::-1], "[[destinations]]", *WEBHOOK[::-1]]),
        "\n".join([f"destinations = [{{{', '.join(WEBHOOK)}}}]", *KEYS]),
    ],
    ids=["plain", "crlf", "bom", "utf-16", "latin-1-comment", "other-order", "inline"],
)
def test_a_config_means_the_same_however_it_was_saved(read, tmp_path, saved):
    config = read(saved)
    own, (webhook,) = config.watching, config.destinations
    assert (own.store, own.store_days, own.listen) == (tmp_path / "state/findings.db", 7, "9477")
    assert config.options.format == "jsonl"
    assert (webhook.name, webhook.url, webhook.timeout) == ("webhook", "http://127.0.0.1:1/é", 2.5)


def test_a_flag_outranks_a_variable_and_that_the_file(read):
    text = 'node = "file"\nstore_days = 1\ncapture_megabytes = 1\nevents = true\nrules = "a"'
    config = read(
        text,
        {"node": "flag"},
        GPUWARDEN_NODE="variable",
        GPUWARDEN_STORE_DAYS="2",
        GPUWARDEN_CAPTURE_MEGABYTES="",
        GPUWARDEN_EVENTS="False",
        GPUWARDEN_RULES="/b, /c",
    )
    own = config.watching
    assert (own.node, own.store_days, own.capture_megabytes) == ("flag", 2, 1)
    assert (config.options.events, config.options.rules) == (False, [Path("/b"), Path("/c")])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('\nstroe = "f"', ":2: the config has no key 'stroe'; did you mean 'store'?"),
        ("store-days = 3", ":1: the config has no key 'store-days'; did you mean 'store_days'?"),
        (STORE + FILE.replace("tions", "tion"), ":2: the config has no key 'destination'; did"),
        (
            STORE + FILE + HOOK + "timout = 1",
            ":8: a destination of type webhook has no key 'timout'",
        ),
        (STORE + HOOK + "[destinations.tls]\nca = 'x'", ":6: 'tls' has no key 'ca'."),
        (STORE + HOOK + "token = {fil = 'x'}", ":5: 'token' has no key 'fil'."),
        (STORE + HOOK + "timeout = 0", ":5: 'timeout' is wrong: expected 'float' > 0"),
        (FILE + STORE, ":4: a destination of type file has no key 'store'; move it above"),
        (STORE + FILE + FILE, ":5: two destinations are called 'file'"),
        (STORE + FILE.replace('"file"', '"flie"'), "did you mean 'file'?"),
        (
            STORE + '[[destinations]]\ntype = "file"',
            ":2: this destination is wrong: it lacks 'path'",
        ),
        (STORE + '[destinations]\ntype = "file"', ":2: each destination starts with [["),
        (FILE, ":1: destinations need a 'store'"),
        ("store_days = 0", ":1: 'store_days' takes a whole number from 1"),
        ("store_days = true", ":1: 'store_days' takes a whole number"),
        ('events = "no"', ":1: 'events' takes true or false."),
        ('store = "a\\u0000"', ":1: 'store' must not hold a NUL"),
        ('format = "json"', "did you mean 'jsonl'?"),
        ("version = 2\nnew = 1", ":1: this release reads only configs of version 1."),
        ("store = /var/f.db", ":1: this is not valid TOML"),
        ("store: /var/f.db", "is not TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, complaint):
    with pytest.raises(UserError, match=re.escape(complaint)):
        read(text)


def test_a_secret_in_the_wrong_place_is_not_repeated(read):
    with pytest.raises(UserError, match=":5: 'token' is a secret, so write") as error:
        read(STORE + HOOK + 'token = "hunter2"')
    assert "hunter2" not in str(error.value)


def test_variables_are_checked_and_those_of_a_kubernetes_service_pass():
    with pytest.raises(UserError, match="GPUWARDEN_STORE_DAYS: 'store_days' takes a whole number"):
        load(None, {}, {"GPUWARDEN_STORE_DAYS": "a week"})
    names = ["GPUWARDEN_STOER", "GPUWARDEN_SERVICE_HOST", "GPUWARDEN_PORT", "GPUWARDEN_NODE"]
    assert list(misspelt_variables(dict.fromkeys(names, "x"))) == [
        "GPUWARDEN_STOER is ignored; did you mean GPUWARDEN_STORE?"
    ]


def test_without_settings_watch_is_no_daemon():
    assert not load(None, {"events": True}, {}).is_daemon


def test_a_config_of_version_1_keeps_its_meaning():
    config = load(FIXTURES / "config-v1.toml", {}, {})
    assert (config.watching.store_megabytes, config.options.fail_on) == (64, "critical")
    assert [(d.name, d.min_severity) for d in config.destinations] == [
        ("pager", "high"),
        ("syslog", "info"),
    ]


def test_check_accepts_the_shipped_config_with_its_examples_and_refuses_a_bad_address(tmp_path):
    text = (ROOT / "deploy/config.toml").read_text().replace("/etc/gpuwarden", str(tmp_path))
    (tmp_path / "config").write_text(re.sub(r"(?m)^# (\[\[|\w+ = [^[])", r"\1", text))
    (tmp_path / "token").write_text("token")
    check = ("watch", "--check", "--config", tmp_path / "config")
    assert cli.gpuwarden(*check).stdout.endswith(" rules, 2 destinations.\n")
    cli.assert_refused(cli.gpuwarden(*check, "--listen", "example.com:80"), "listen takes a port")


def test_the_manual_names_every_setting():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("daemon.md", "commands.md"))
    assert [
        f.flag for f in FIELDS.values() if f.flag not in manual and f"`{f.name}`" not in manual
    ] == []


def test_no_beginning_of_a_config_passes_for_it_in_a_reload(read):
    whole = f'{STORE}profile = "default"\nrules = ["own"]\n{FILE}{HOOK}'
    before = read(whole)
    for length in range(len(whole.rstrip())):
        with pytest.raises(UserError):
            require_whole(before, read(whole[:length]))
    with pytest.raises(UserError, match=r"write rules = \[\]"):
        require_whole(read(f'{STORE}rules = ["own"]'), read(STORE))


def test_a_reload_removes_what_it_is_told_to(read):
    before = read(f'{STORE}rules = ["own"]\n{FILE}{HOOK}')
    after = read(f"{STORE}rules = []\n{FILE}enabled = false\n{HOOK}enabled = true")
    require_whole(before, after)
    assert ([each.name for each in after.destinations], after.options.rules) == (["webhook"], [])
    require_whole(after, read(STORE + HOOK))


def test_a_file_destination_may_not_be_the_store(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(STORE + FILE.replace("/f", f"{tmp_path}/f.db"))
    cli.assert_refused(cli.gpuwarden("watch", "--check", "--config", config), "named twice")
