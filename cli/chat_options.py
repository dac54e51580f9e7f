"""The options of `fumehood chat`. Apart from its handler, which every other command would load."""

import argparse

SUMMARY = "Let a model at an OpenAI-compatible endpoint use the policy's tools."
EXAMPLE = ""


def add_options(command: argparse.ArgumentParser) -> None:
    pass
