"""The forge and the chats that the settings name, and the threads that serve them."""

from gitsync.engine.engine import Engine
from gitsync.notify.chats import Chat, read_configuration, services_in
from gitsync.notify.forges import Forge
from gitsync.notify.messages import Message
from gitsync.notify.notifier import Notifier
from gitsync.notify.statuses import Statuses
from gitsync.overview.follower import Follower
from gitsync.overview.replicas import Replicas
from gitsync.overview.view import Overview
from gitsync.settings import Settings

_AT_THE_END = 2.0  # seconds for each chat's last messages


class Outlets:
    """Making one checks the settings, and sends nothing."""

    def __init__(self, settings: Settings) -> None:
        self._forge = Forge(settings) if settings.forge or settings.forge_token_file else None
        self.chat_file = read_configuration(settings.notify_file) if settings.notify_file else None
        self._services = services_in(self.chat_file, str(settings.notify_file)) if self.chat_file is not None else []
        self._chats: list[Chat] = []
        self._followers: list[Follower] = []

    def start(self, engine: Engine, overview: Overview, replicas: Replicas) -> None:
        self._chats = list(map(Chat, self._services))
        if self._forge:
            self._followers.append(Follower("statuses", Statuses(self._forge, engine, overview, replicas).one_round))
        if self._chats:
            notifier = Notifier(self._send, engine.settings.public_url, overview, replicas)
            self._followers.append(Follower("notifier", notifier.one_round))

    def wake(self) -> None:
        for follower in self._followers:
            follower.wake()

    def stop(self) -> None:
        for follower in self._followers:
            follower.stop()
        for chat in self._chats:
            chat.mailbox.close()
        for chat in self._chats:
            chat.mailbox.join(_AT_THE_END)

    def _send(self, message: Message) -> None:
        for chat in self._chats:
            chat.mailbox.put(message)
