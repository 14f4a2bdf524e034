"""Files in the format of `jf.save`, written without it."""

import json

import numpy as np


def write_archive(path, value, version=1, **arrays):
    header = json.dumps({"version": version, "value": value}).encode()
    np.savez(path, jaxfluoro=np.frombuffer(header, np.uint8), **arrays)
    return path
