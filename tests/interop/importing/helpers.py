"""RLlib's checkpoints in `fixtures/rllib`, and the means to alter copies of them without Ray."""

import json
import pickle
import shutil
from contextlib import contextmanager
from pathlib import Path

from rondo.interop.importing.pickles import Stub, unpickle

FIXTURES = Path(__file__).parents[2] / "fixtures" / "rllib"
CONSTRUCTOR = "class_and_ctor_args.pkl"
MODULES = "learner_group/learner/rl_module"
MODULE = f"{MODULES}/default_policy/{CONSTRUCTOR}"
WEIGHTS = f"{MODULES}/default_policy/module_state.pkl"
BEFORE = f"env_runner/env_to_module_connector/{CONSTRUCTOR}"
AFTER = f"env_runner/module_to_env_connector/{CONSTRUCTOR}"
FILTER = "env_runner/env_to_module_connector/MeanStdFilter/state.pkl"


def recorded(name):
    """What RLlib did: an entry for each agent."""
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    return expected.get("agents") or [
        {"policy": policy, "agent": None, **steps} for policy, steps in expected["policies"].items()
    ]


def copy_of(name, folder):
    return shutil.copytree(FIXTURES / name, folder / name)


def opcodes(value):
    if isinstance(value, Stub):
        code = pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
        code += b"" if value.args is None else opcodes(value.args) + pickle.REDUCE
        return code + (b"" if value.state is None else opcodes(value.state) + pickle.BUILD)
    if isinstance(value, dict):
        return pickle.MARK + b"".join(opcodes(x) for pair in value.items() for x in pair) + b"d"
    if isinstance(value, list | tuple):
        closing = pickle.LIST if isinstance(value, list) else pickle.TUPLE
        return pickle.MARK + b"".join(map(opcodes, value)) + closing
    plain = bytes(value) if isinstance(value, bytearray) else value
    return pickle.dumps(plain, 3)[2:-1]  # Without its header and its STOP.


@contextmanager
def editing(path):
    content = unpickle(path.read_bytes())
    yield content
    path.write_bytes(opcodes(content) + pickle.STOP)


def arguments(saved):
    """The keyword arguments of a module or a pipeline."""
    return saved["ctor_args_and_kwargs"][1]


def stub_of(value):
    """As it would be read from a checkpoint."""
    return unpickle(pickle.dumps(value, 5))
