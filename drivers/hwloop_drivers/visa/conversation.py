"""Keeping an instrument's replies in step with the queries, whatever it adds, drops or delays.

All talk is in transactions. One counts only if it ran on a single connection, every reply made sense, and the line that
then answers `*IDN?` is the instrument's identity. That proves that each command arrived, and that no reply slipped.
Otherwise the link is brought back into step, and the whole transaction is run again.
"""

from collections.abc import Callable
from typing import TypeVar

from hwloop.errors import RunError
from hwloop_drivers.visa.port import NoAnswer, Port

Result = TypeVar("Result")

_ATTEMPTS = 4
_MOST_STRAY_LINES = 32


class OutOfStep(RunError):
    """A reply made no sense, so it may belong to another query."""


class Refused(RunError):
    """The instrument reported an error. Reading it took it from the queue, so a second try would only hide it."""


class Conversation:
    """Connects at its first transaction."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self.name = port.name
        self.session = 0
        """Rises whenever the link had to be made or mended. What was set in an earlier session must be read again."""
        self.silent = False
        """Whether the instrument has stopped answering altogether."""
        self._identity = ""
        self._in_step = False

    @property
    def identity(self) -> str:
        if not self._identity:
            self.transact(lambda: None)
        return self._identity

    def transact(self, action: Callable[[], Result]) -> Result:
        """Run `action` until it is proved. It must be safe to repeat, and to run on replies that are wrong.

        Two silences end it, or one if the instrument was silent already. An error that `action` raises on the strength
        of a reply is believed the second time.
        """
        unanswered: list[NoAnswer] = []
        failure: RunError | None = None
        doubted = False
        for _ in range(_ATTEMPTS):
            was_silent = self.silent
            try:
                if not self._in_step:
                    self._catch_up()
                self._in_step = False
                result = self._proved(action)
                self._in_step = True
                return result
            except NoAnswer as error:
                unanswered.append(failure := error)
                if len(unanswered) > 1 or (was_silent and self.silent):
                    raise self._explain(unanswered) from error
            except OutOfStep as error:
                failure = error
            except RunError as error:
                if doubted or isinstance(error, Refused):
                    self._in_step = True
                    raise
                failure = error
                doubted = True
        assert failure is not None
        raise failure

    def _proved(self, action: Callable[[], Result]) -> Result:
        try:
            result = action()
        except (NoAnswer, OutOfStep):
            raise
        except RunError:
            self.prove()
            raise
        self.prove()
        return result

    def prove(self) -> None:
        """Within a transaction: everything so far has arrived, and each reply was its own query's."""
        self.port.write("*IDN?")
        if (reply := self._read_past()) != self._identity:
            raise self.nonsense("*IDN?", reply, "not the identity that it gave before")

    def ask(self, query: str, wait_s: float = 0.0) -> str:
        """Within a transaction. The reply may take `wait_s` longer than the timeout."""
        self.port.write(query)
        return self._read_past(self._identity, wait_s)

    def nonsense(self, query: str, reply: str, what: str) -> OutOfStep:
        return OutOfStep(
            f"{self.name} answered {query!r} with {reply[:80]!r}, which is {what}. Check its cable, that the driver "
            "suits it, and that no other program is using it."
        )

    def _read_past(self, stale: str = "", wait_s: float = 0.0) -> str:
        for _ in range(_MOST_STRAY_LINES):
            if (line := self.port.read_line(wait_s)) not in ("", stale):
                return line
        raise OutOfStep(f"{self.name} keeps sending lines that answer nothing. Check its terminator.")

    def _catch_up(self) -> None:
        """Read past any late reply, up to one that is known. An abandoned query also leaves an error to clear."""
        self.session += 1
        self.silent = True
        self.port.open("*IDN?")
        if self._identity:
            self.port.write("*IDN?")
            if not any(self._read_past() == self._identity for _ in range(_MOST_STRAY_LINES)):
                raise OutOfStep(f"{self.name} no longer says that it is {self._identity}.")
        else:
            self._identity = self._learn_identity()
        self.silent = False
        self.port.write("*CLS")

    def _learn_identity(self) -> str:
        """The first line that is given twice running. An earlier program may have left replies unread."""
        before = ""
        for _ in range(_MOST_STRAY_LINES):
            self.port.write("*IDN?")
            if (reply := self._read_past()) == before and _names_something(reply):
                return reply
            before = reply
        raise self.nonsense("*IDN?", before, "not an identity, or not the same each time")

    def _explain(self, unanswered: list[NoAnswer]) -> NoAnswer:
        """If it still answers *IDN?, the query is at fault and not the cable."""
        if self.silent or len({str(error) for error in unanswered}) > 1:
            return unanswered[0]
        return NoAnswer(
            f"{unanswered[0]} It does answer *IDN?, so check that the driver suits this instrument "
            f"({self._identity}), or raise its timeout_s."
        )


def _names_something(reply: str) -> bool:
    """Readings and states can be left unread twice over, and are no identity."""
    return reply[0] not in "+-." and sum(letter.isalpha() for letter in reply) > 2
