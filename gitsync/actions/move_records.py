"""Moves a release's records into its own namespace, from the one in which Flux has kept them."""

from gitsync.actions.work import Superseded, Work


def run(work: Work) -> None:
    """The originals are deleted, or deleting the HelmRelease that made them would uninstall the release."""
    key, source, moving = (work.s.key, work.record.kept_in, [record for record in work.s.history if record.kept_in])
    assert source
    work.replanner.confirm()
    for record in moving:
        work.records.copy(key.release, record.version, source)
    for record in moving:
        work.records.delete((source, key.name), record)
    for namespace in (source, key.namespace):
        work.records.reread((namespace, key.name))
    raise Superseded  # the step is planned again, with the records where helm looks
