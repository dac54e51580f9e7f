"""Finds the packages. Each folder at the root installs as `fumehood.<folder>`."""

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithoutThisFile(build_py):
    """The root folder is itself the package `fumehood`, so it holds this file too."""

    def find_package_modules(self, package: str, folder: str) -> list[tuple[str, str, str]]:
        found = super().find_package_modules(package, folder)
        return [each for each in found if each[:2] != ("fumehood", "setup")]


folders = find_packages()
setup(
    cmdclass={"build_py": BuildWithoutThisFile},
    packages=["fumehood", *(f"fumehood.{name}" for name in folders)],
    package_dir={"fumehood": "."}
    | {f"fumehood.{name}": name for name in folders if "." not in name},
)
