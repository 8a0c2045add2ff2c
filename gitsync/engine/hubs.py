"""Reads one entry of clustersFrom: from the hub itself, or with no credentials for that from its heartbeat."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gitsync.base.errors import GitsyncError
from gitsync.engine.addresses import Contexts
from gitsync.kube.config import Context, Kubeconfig, NoCredentials, server_url
from gitsync.kube.hubs import HubReader
from gitsync.model.hubs import ClusterSource, Discovered, Phase
from gitsync.model.snapshot import Snapshot
from gitsync.settings import Settings
from gitsync.sources.heartbeats import Heard, Heartbeats


@dataclass
class HubConnection:
    """A `sources.Hub`. `read` belongs to its poller's thread. Unless it `watches`, only a poll finds what is new."""

    settings: Settings
    kubeconfig: Callable[[], Kubeconfig]
    watches: bool
    source: ClusterSource
    files: Snapshot
    on_news: Callable[[], None]
    _reader: HubReader | None = field(default=None, init=False)

    def use(self, files: Snapshot) -> None:
        before, self.files = self.files, files
        if before.clusters[self.source.cluster] != files.clusters[self.source.cluster]:
            self.on_news()

    def read(self) -> tuple[Discovered, ...]:
        try:
            files = self.files.clusters
            contexts = Contexts(self.settings, self.kubeconfig(), files)
            try:
                context = contexts.of(files[self.source.cluster])
            except NoCredentials as error:
                if not self.settings.journal:
                    raise
                return self._from_the_journal(str(error))
            return tuple(self._unless_a_namesake(one, contexts) for one in self._reader_for(context).read())
        except GitsyncError as error:
            raise GitsyncError(f"{self.source} cannot be read: {error}") from None

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _unless_a_namesake(self, found: Discovered, contexts: Contexts) -> Discovered:
        """Counts a cluster as being deleted only if its file, should that name credentials, leads to the same server.

        A file with credentials of its own may be of another cluster, which the object's deletion must not empty.
        """
        files = self.files
        if found.phase is not Phase.DELETING or not files.names_its_credentials(found.name):
            return found
        with contextlib.suppress(GitsyncError):
            if found.context and server_url(found.context) == server_url(contexts.of(files.clusters[found.name])):
                return found
        return found.model_copy(update={"phase": Phase.READY})

    def _reader_for(self, context: Context) -> HubReader:
        if not (self._reader and self._reader.context == context):
            self.close()
            on_news = self.on_news if self.watches else None
            self._reader = HubReader(self.source, context, self.settings.exec_plugins, on_news)
        return self._reader

    def _from_the_journal(self, why: str) -> tuple[Discovered, ...]:
        heard = Heartbeats(self.settings).read(self.files.fleet.name, [self.source.cluster])[self.source.cluster]
        if not isinstance(heard, Heard):
            raise GitsyncError(f"{heard}; and {why}")
        if doubt := heard.doubt(time.time()):
            raise GitsyncError(doubt)
        if (listed := heard.state.hub_lists.get(str(self.source))) is None:
            raise GitsyncError("its own gitsync has not read it either, or follows another commit; check that one")
        return listed
