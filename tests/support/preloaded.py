"""Does once what every command does at its start. The tests' commands are forked from a process that has."""

import gc
import importlib
import pkgutil

import cryptography.x509  # noqa: F401
import git  # noqa: F401
import kubernetes.client.rest  # noqa: F401

import gitsync.cli
import gitsync.daemon
from gitsync.base import messages
from gitsync.model.control import Control
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.model.schema import Cluster, Fleet, Profile
from gitsync.settings import Settings

for module in pkgutil.iter_modules(gitsync.cli.__path__):
    importlib.import_module(f"gitsync.cli.{module.name}")
for model in (Cluster, Fleet, Profile, Settings, Control, LedgerEntry):
    model.model_rebuild(force=True)
messages.explained("compiles the patterns", has_secrets=False)
gc.freeze()
