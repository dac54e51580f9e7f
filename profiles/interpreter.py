"""How a child runs one of fumehood's own modules."""

import functools
import os
import site
import sys

# The folder that holds our packages side by side, in a checkout and in site-packages alike.
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
# Python's own finder lists a folder before it imports from it. A child may read some of our
# packages but not the folder that holds them, so this finder asks for each package by name.
_BOOTSTRAP = """import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
root = sys.argv.pop(1)
class Finder:
    def find_spec(name, target=None):
        folder = root + "/" + name.rpartition(".")[2]
        loader = SourceFileLoader(name, folder + "/__init__.py")
        try:
            loader.path_stats(loader.path)
        except OSError:
            return None
        spec = ModuleSpec(name, loader, origin=loader.path)
        spec.submodule_search_locations, spec.has_location = [folder], True
        return spec
sys.path_importer_cache[root] = Finder
sys.modules["fumehood"] = package = type(sys)("fumehood")
package.__path__ = [root]
package.__getattr__ = lambda n: getattr(__import__("fumehood.executor", fromlist="_"), n)
__import__(sys.argv.pop(1), fromlist=["main"]).main()"""


def module_command(module: str, *, with_packages: bool = False) -> tuple[str, ...]:
    """The command that calls `main` in one of our modules.

    Isolated mode keeps the working folder, which children write, off the import path.
    """
    start = (
        [os.path.abspath(sys.executable), "-I"]
        if with_packages
        else [base_executable(), "-I", "-S"]
    )
    return (*start, "-B", "-X", "utf8", "-c", _BOOTSTRAP, _PACKAGE_ROOT, module)


@functools.cache
def base_executable() -> str:
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def package_folders(*names: str) -> list[str]:
    return [os.path.join(_PACKAGE_ROOT, name) for name in names]


def library_folders() -> list[str]:
    """Where this interpreter keeps the standard library and installed packages."""
    folders = [os.path.dirname(os.__file__), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    # Nix and environment modules put such folders on PYTHONPATH.
    folders += [each for each in sys.path if str(each).endswith(("site-packages", "dist-packages"))]
    return list(dict.fromkeys(os.path.realpath(each) for each in folders if os.path.isdir(each)))
