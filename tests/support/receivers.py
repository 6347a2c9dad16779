"""Receivers of findings on loopback: Debian's rsyslog, and an HTTP server that a test scripts."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support import debian
from tests.support.cli import wait_until
from tests.support.needs import program

RSYSLOG_PACKAGES = ["rsyslog", "rsyslog-openssl", "libestr0", "libfastjson4", "liblognorm5"]
# rsyslog parses each message, and writes its view of it as JSON.
RSYSLOG_CONF = """
global(workDirectory="{folder}" DefaultNetstreamDriverCAFile="{keys.ca}"
       DefaultNetstreamDriverCertFile="{keys.server}" DefaultNetstreamDriverKeyFile="{keys.key}")
module(load="imuxsock" SysSock.Use="off")
module(load="imudp")
module(load="imtcp")
input(type="imuxsock" socket="{folder}/socket")
input(type="imudp" address="127.0.0.1" port="{udp}")
input(type="imtcp" address="127.0.0.1" port="{tcp}")
input(type="imtcp" address="127.0.0.1" port="{tls}" StreamDriver.Name="ossl" StreamDriver.Mode="1"
      StreamDriver.AuthMode="x509/certvalid")
template(name="view" type="list" option.jsonf="on") {{
  property(outname="host" name="hostname" format="jsonf")
  property(outname="program" name="programname" format="jsonf")
  property(outname="priority" name="pri-text" format="jsonf")
  property(outname="msgid" name="msgid" format="jsonf")
  property(outname="time" name="timereported" dateFormat="rfc3339" format="jsonf")
  property(outname="message" name="msg" format="jsonf")
}}
if $programname != "rsyslogd" then action(type="omfile" file="{folder}/received" template="view")
"""


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def certificates(folder):
    """An authority, and its certificates for 127.0.0.1 and for a client. One key serves all."""
    keys = SimpleNamespace(
        **{n: str(folder / f"{n}.pem") for n in ("key", "ca", "server", "client")}
    )
    openssl = program("openssl")
    curve = ["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([openssl, "genpkey", *curve, "-out", keys.key], check=True)
    leaf = ["-CA", keys.ca, "-CAkey", keys.key, "-addext", "basicConstraints=CA:FALSE"]
    for name, extras in {
        "ca": ["-addext", "keyUsage=keyCertSign"],
        "server": [*leaf, "-addext", "subjectAltName=IP:127.0.0.1"],
        "client": leaf,
    }.items():
        request = ["req", "-x509", "-key", keys.key, "-subj", f"/CN={name}", *extras]
        subprocess.run([openssl, *request, "-out", getattr(keys, name)], check=True)
    return keys


@contextlib.contextmanager
def rsyslog(folder, keys):
    root = debian.cached("rsyslog", lambda target: debian.unpack(RSYSLOG_PACKAGES, target))
    modules = next(root.glob("usr/lib/*/rsyslog"))
    ports = {"udp": free_port(socket.SOCK_DGRAM), "tcp": free_port(), "tls": free_port()}
    (folder / "conf").write_text(RSYSLOG_CONF.format(folder=folder, keys=keys, **ports))
    (folder / "received").touch()

    def received():
        return [json.loads(line) for line in (folder / "received").read_text().split("\n")[:-1]]

    addresses = {scheme: f"{scheme}://127.0.0.1:{port}" for scheme, port in ports.items()}
    command = [root / "usr/sbin/rsyslogd", "-n", "-iNONE", "-f", folder / "conf", "-M", modules]
    environment = os.environ | {"LD_LIBRARY_PATH": str(modules.parent)}
    with subprocess.Popen(command, env=environment) as process:
        try:
            wait_until(lambda: is_listening(ports["tls"]))
            yield SimpleNamespace(
                addresses=addresses | {"unix": f"unix://{folder}/socket"}, received=received
            )
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status, headers, answer = self.server.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(answer), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        """The tests read `requests` instead."""


@contextlib.contextmanager
def http_server(keys=None, wants_certificate=True):
    """`requests` is what came. `answer` maps a request to a status, headers and a body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.answer = [], lambda _: (200, {}, b"")
        server.url = f"http{'s' if keys else ''}://127.0.0.1:{server.server_port}"
        if keys:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys.ca)
            context.load_cert_chain(keys.server, keys.key)
            context.verify_mode = ssl.CERT_REQUIRED if wants_certificate else ssl.CERT_NONE
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
