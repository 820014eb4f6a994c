"""Results for programs."""

import json
import sys

import msgspec

from kube_discovery_proxy.system import yamltext


def dump(result: object, output_format: str, *, stderr: bool = False) -> None:
    # Both escape all but ASCII, so no caller's text can reach a terminal as a control sequence.
    document = msgspec.to_builtins(result)
    stream = sys.stderr if stderr else sys.stdout
    if output_format == "json":
        stream.writelines(json.JSONEncoder(indent=2).iterencode(document))
        stream.write("\n")
    else:
        stream.write(yamltext.dump(document))
    stream.flush()
