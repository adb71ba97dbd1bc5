"""Prints what the dra_driver package in the working directory offers on its command lines and in `Machine`."""

import inspect
import json
import os
import sys
from typing import Literal, get_args, get_origin

import typer

sys.path.insert(0, os.getcwd())

import dra_driver
from dra_driver.cli.kubectl.main import app as kubectl_gpu
from dra_driver.cli.main import app
from dra_driver.sandbox.machine import Machine


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in choices(part)]


def command_facts(words, command):
    yield words
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter)}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield f"{words} {name}"
            yield from (f"{words} {name}={choice}" for choice in choices(parameter.type_descriptor.annotation))
            yield from [f"{words} {name} may be left out"] * (not parameter.required)
            yield from [f"{words} {name} may be repeated"] * bool(parameter.multiple)
            variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
            yield from (f"{words} {name} from ${variable}" for variable in variables)
    for name, child in getattr(command, "commands", {}).items():
        yield from command_facts(f"{words} {name}", child)


def machine_facts():
    for name, member in inspect.getmembers(Machine):
        if name == "__init__" or not name.startswith("_"):
            yield f"Machine.{name}"
            parameters = inspect.signature(member).parameters.values() if inspect.isfunction(member) else ()
            for position, parameter in enumerate(parameters):
                yield f"Machine.{name}({parameter.name})"
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    yield f"Machine.{name}({parameter.name}) at {position}"
                if parameter.default is not parameter.empty:
                    yield f"Machine.{name}({parameter.name}={parameter.default!r})"


if __name__ == "__main__":
    assert dra_driver.__file__.startswith(os.getcwd())
    programs = {"dra-driver": app, "kubectl gpu": kubectl_gpu}
    facts = [fact for name, each in programs.items() for fact in command_facts(name, typer.main.get_command(each))]
    print(json.dumps([*facts, *machine_facts()]))
