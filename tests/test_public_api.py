"""Every public name is documented, and importing a check does not import a model backend."""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import conjucheck as cc


def list_public_objects():
    objects = {name: getattr(cc, name) for name in cc.__all__}
    for module in (cc.plots, cc.strategies):
        for name, value in vars(module).items():
            is_exported = name in getattr(module, "__all__", ())
            if is_exported or getattr(value, "__module__", "") == module.__name__:
                objects[f"{module.__name__}.{name}"] = value
    return {name: value for name, value in objects.items() if callable(value) and "._" not in name}


def find_undocumented_parameters(function):
    section = inspect.getdoc(function).partition("Parameters\n---")[2].split("\n\n")[0]
    headings = re.findall(r"^[\w*, ]+", section, re.MULTILINE)
    names = {name for line in headings if line[0] != " " for name in re.findall(r"\w+", line)}
    return [name for name in inspect.signature(function).parameters if name not in names]


PUBLIC_OBJECTS = list_public_objects()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_gives_its_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(PUBLIC_OBJECTS[name], name, False, globs={}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("name", [k for k, v in PUBLIC_OBJECTS.items() if inspect.isfunction(v)])
def test_docstring_lists_every_parameter(name):
    assert find_undocumented_parameters(PUBLIC_OBJECTS[name]) == []


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_signatures_and_help_are_available(name):
    value = PUBLIC_OBJECTS[name]
    members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
    for member_name, member in [(name, value), *members]:
        function = getattr(member, "__func__", member)
        is_public = member_name == "__init__" or not member_name.startswith("_")
        if is_public and inspect.isfunction(function):
            inspect.signature(function)  # raises NameError for an undefined annotation
    assert inspect.getdoc(value).splitlines()[0] in pydoc.plain(pydoc.render_doc(value))


def test_undocumented_parameter_is_detected():
    def scale_value(value, factor):
        """Return the product.

        Parameters
        ----------
        value : float
            It is multiplied by factor.
        """

    assert find_undocumented_parameters(scale_value) == ["factor"]


def test_importing_the_checks_does_not_import_pymc():
    script = "import sys, conjucheck.validation.script; print('pymc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
