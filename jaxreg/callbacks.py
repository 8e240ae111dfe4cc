"""Running the callbacks of compiled code on the thread that called it.

XLA makes callbacks on threads of its own, and wraps their exceptions. A user's stream may be bound
to its thread, as a database cursor is. So compiled code that reads one is started from a
worker thread, and the caller's thread runs the callbacks.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any

import jax

from jaxreg.threads import bind_settings

_local = threading.local()


class CallbackServer:
    """The one of a thread is in use for as long as some object holds it."""

    def __init__(self) -> None:
        self._channel: tuple[SimpleQueue[Any], Future[None]] | None = None  # requests, and the end

    @classmethod
    def acquire(cls) -> "CallbackServer":
        """Return the current thread's server, creating it if necessary."""
        server = _get_server() or cls()
        _local.server = weakref.ref(server)
        return server

    def submit[Result](self, callback: Callable[[], Result]) -> Result | None:
        """Run `callback` on the serving thread. Return None if an exception has ended the call."""
        if (channel := self._channel) is None:
            return callback()
        (requests, closed), reply = channel, Future[Result]()
        requests.put((callback, reply))
        wait([reply, closed], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
        return reply.result() if reply.done() else None

    def serve[Result](self, function: Callable[[], Result]) -> Result:
        """Run `function` on a worker thread, and what it submits on this one."""
        requests, closed, outer = SimpleQueue[Any](), Future[None](), self._channel
        self._channel = requests, closed
        try:
            with ThreadPoolExecutor(1) as pool:
                try:
                    result = pool.submit(bind_settings(function))
                    result.add_done_callback(lambda _: requests.put(None))
                    for callback, reply in iter(requests.get, None):
                        reply.set_result(callback())
                finally:
                    closed.set_result(None)
        finally:
            self._channel = outer
        return result.result()


def run_with_callbacks[Result](function: Callable[[], Result], args: Any) -> Result:
    """Call `function`, which runs compiled code on the pytree `args` and waits for its result."""
    server = _get_server()
    if server is None or not any(map(_has_callbacks, jax.tree.leaves(args, _has_callbacks))):
        return function()
    return server.serve(function)


def _has_callbacks(node: Any) -> bool:
    return hasattr(node, "has_callbacks")


def _get_server() -> CallbackServer | None:
    return _local.server() if hasattr(_local, "server") else None
