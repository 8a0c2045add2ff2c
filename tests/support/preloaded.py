"""Does once what every command does at its start. The tests' commands are forked from a process that has."""

import gc
import importlib
import pkgutil

import git  # noqa: F401

import gitsync.cli
import gitsync.commands
import gitsync.daemon
from gitsync.fleet.schema import Cluster, Fleet, Profile
from gitsync.helm import messages
from gitsync.rules.control import Control
from gitsync.rules.ledger_entry import LedgerEntry
from gitsync.settings import Settings

for module in pkgutil.iter_modules(gitsync.commands.__path__):
    importlib.import_module(f"gitsync.commands.{module.name}")
for model in (Cluster, Fleet, Profile, Settings, Control, LedgerEntry):
    model.model_rebuild(force=True)
messages.explained("compiles the patterns", has_secrets=False)
gc.freeze()
