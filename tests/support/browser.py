"""A real Firefox, by WebDriver, in a network with only loopback."""

import base64
import json
import os
import urllib.request
from contextlib import contextmanager

from kube_discovery_proxy.sandbox import binaries
from kube_discovery_proxy.sandbox.process import Process, free_port
from tests.support.clients import answers
from tests.support.namespace import own_network

PACKAGES = "firefox==157.0", "geckodriver==0.37.1", "gtk3", "alsa-lib", "fonts-conda-forge"


class Browser:
    def __init__(self, url):
        self._url = url

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)["value"]

    def open(self, file, width=1200, height=900):
        self.call("/window/rect", {"width": width, "height": height})
        self.call("/url", {"url": file.as_uri()})

    def value(self, expression):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll('{selector}')].map(e => e.innerText)")

    def picture(self):
        return base64.b64decode(self.call("/screenshot"))

    def printed(self):
        return base64.b64decode(self.call("/print", {"background": False, "shrinkToFit": False}))


@contextmanager
def browser(folder):
    driver = binaries.program("geckodriver", *PACKAGES)
    prefix = driver.parent.parent
    env = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": os.defpath}
    env |= {"LD_LIBRARY_PATH": str(prefix / "lib"), "FONTCONFIG_PATH": str(prefix / "etc/fonts")}
    options = {"binary": str(prefix / "bin/FirefoxApp/firefox"), "args": ["-headless"]}
    with own_network():
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        with Process([driver, f"--port={port}"], folder / "driver.log", env) as process:
            process.wait_for(lambda: answers(f"{url}/status"))
            wanted = {"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}}
            session = Browser(url).call("/session", wanted)["sessionId"]
            own = Browser(f"{url}/session/{session}")
            try:
                yield own
            finally:
                own.call("", method="DELETE")
