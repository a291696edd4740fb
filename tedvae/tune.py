import json
import os

_V = json.loads(os.environ.get("TUNE", "{}"))


def K(name, default):
    return _V.get(name, default)
