"""Keeps Helm releases equal to Git. The command line is the interface; every module is internal."""

__version__ = "0.2.0"
