"""Lists MXNet's public names. It runs under MXNet's interpreter, and writes JSON."""

import inspect
import json
import sys


def is_own(module, name, value):
    """Whether the module or a part of it defines the value, and does not merely import it."""
    if inspect.ismodule(value):
        return value.__name__.startswith(f"{module.__name__}.")
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return name in getattr(module, "__all__", ())
    home = getattr(value, "__module__", None) or ""
    return module.__name__ == "mxnet" or f"{home}.".startswith(f"{module.__name__}.")


def names_in(module):
    """A dictionary for each module and class, and None for anything else."""
    found, seen = {}, set()
    # A module with two names is walked under the shorter, as programs write it.
    for name in sorted(dir(module), key=lambda name: (name == "rnd", len(name))):
        value = getattr(module, name)
        if name.startswith("_") or not is_own(module, name, value):
            continue
        if inspect.ismodule(value):
            found[name] = None if value in seen else names_in(value)
            seen.add(value)
        elif inspect.isclass(value):
            own = [base for base in value.__mro__ if base.__module__.startswith("mxnet")]
            found[name] = dict.fromkeys(k for base in own for k in vars(base) if k[0] != "_")
        else:
            found[name] = None
    return found


if __name__ == "__main__":
    import mxnet

    with open(sys.argv[1], "w") as file:
        json.dump(names_in(mxnet), file)
