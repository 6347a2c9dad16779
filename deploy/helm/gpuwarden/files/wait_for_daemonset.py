"""Returns once a DaemonSet is ready on all its nodes. The Job's deadline ends a wait in vain."""

import json
import os
import ssl
import sys
import time
from http.client import HTTPSConnection
from pathlib import Path

namespace, name, account = sys.argv[1:]
host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
context = ssl.create_default_context(cafile=f"{account}/ca.crt")
while True:
    api = HTTPSConnection(host, port, context=context, timeout=10)
    headers = {"Authorization": f"Bearer {Path(account, 'token').read_text().strip()}"}
    api.request("GET", f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}", headers=headers)
    answer = api.getresponse()
    if answer.status != 200:
        sys.exit(f"The API server answered {answer.status}.")
    status = json.load(answer)["status"]
    api.close()
    ready, desired = status["numberReady"], status["desiredNumberScheduled"]
    print(f"{ready} of {desired} nodes are done.")
    # Both are 0 until the controller has seen it.
    if status.get("observedGeneration") and ready >= desired:
        break
    time.sleep(1)
