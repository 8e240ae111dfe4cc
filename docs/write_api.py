"""Writes api.md from the docstrings: `python docs/write_api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import jaxreg
import jaxreg.linear_model
import jaxreg.plot

MODULES = jaxreg, jaxreg.losses, jaxreg.penalties, jaxreg.solvers, jaxreg.linear_model, jaxreg.plot
PAGE = Path(__file__).with_name("api.md")


def public(module) -> list:
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    return [getattr(module, name) for name in names if callable(getattr(module, name))]


def signature(thing) -> str:
    if isinstance(thing, type) and (inspect.isabstract(thing) or issubclass(thing, Warning)):
        return thing.__name__
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name not in ("self", "traced") and not parameter.name.startswith("_")
    ]
    text = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))
    return thing.__name__ + text


def entry(thing, indent: str = "") -> str:
    """Its signature and docstring, less the examples, and then those of its methods."""
    head = textwrap.fill(
        signature(thing), 100, initial_indent=indent, subsequent_indent=indent + "  "
    )
    about = inspect.cleandoc(thing.__doc__).split(">>>")[0].strip()
    members = vars(thing).items() if isinstance(thing, type) else ()
    methods = [m for name, m in members if inspect.isfunction(m) and m.__doc__ and name[0] != "_"]
    parts = [f"{head}\n{textwrap.indent(about, indent + '    ')}"]
    return "\n\n".join(parts + [entry(method, "    ") for method in methods])


def page() -> str:
    parts = ["# API reference\n\n`python docs/write_api.py` writes this page from the docstrings."]
    for module in MODULES:
        parts.append(f"## `{module.__name__}`\n\n{inspect.cleandoc(module.__doc__)}")
        parts += [f"### `{one.__name__}`\n\n```text\n{entry(one)}\n```" for one in public(module)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
