"""The event loop: uvloop, with aiofastnet's TLS transports."""

import asyncio
import ctypes
import errno
import platform
import resource
import socket
import ssl
import weakref
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeVar, TypeVarTuple

import aiofastnet
import structlog
import uvloop

from kube_discovery_proxy.errors import describe

T = TypeVar("T")
Args = TypeVarTuple("Args")

log = structlog.get_logger()

# A watch keeps four of these for its whole life, so the default of 256 KiB is most of its cost.
# The size is also what makes aiofastnet 1.2.0 correct: when reading resumes after a pause, it
# decrypts only if the socket has new bytes, so whatever a pause leaves in the incoming buffer is
# withheld. It decrypts up to 256 KiB before it can be paused; a smaller buffer is always emptied.
TLS_BUFFER_BYTES = 32768
# The release whose insides are patched below. No other is touched.
FAULTY_AIOFASTNET = "1.2.0"


def _sized(open_transport: Callable[..., Any], *, always_tls: bool = False) -> Any:
    def method(loop: uvloop.Loop, *args: Any, **options: Any) -> Any:
        if always_tls or options.get("ssl"):
            options["ssl_incoming_bio_size"] = options["ssl_outgoing_bio_size"] = TLS_BUFFER_BYTES
        return open_transport(loop, *args, **options)

    return method


class Loop(uvloop.Loop):
    create_connection = _sized(aiofastnet.create_connection)
    create_server = _sized(aiofastnet.create_server)
    connect_accepted_socket = _sized(aiofastnet.connect_accepted_socket)
    start_tls = _sized(aiofastnet.start_tls, always_tls=True)

    def __init__(self) -> None:
        super().__init__()
        self._readers: dict[Any, weakref.ref[Any]] = {}

    def add_reader(self, fd: Any, callback: Callable[[*Args], Any], *args: *Args) -> None:
        """Call a reader until it is removed, also after its socket has failed, as asyncio does.

        On a reset, uvloop calls the reader once more, and then drops it. If that call still finds
        bytes, aiofastnet never learns of the reset, and a watch stays silent for ever. The only
        sign is that uvloop lets go of the callback, so a weak reference waits for that.
        """

        def dropped(reference: weakref.ref[Any]) -> None:
            if not self.is_closed():
                self.call_soon(self._add_again, reference, fd, callback, args)

        reader = partial(callback, *args)  # nothing but uvloop holds this one
        super().add_reader(fd, reader)
        self._readers[fd] = weakref.ref(reader, dropped)

    def remove_reader(self, fd: Any) -> Any:
        self._readers.pop(fd, None)
        return super().remove_reader(fd)

    def _add_again(
        self, lost: weakref.ref[Any], fd: Any, callback: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        if self._readers.get(fd) is lost:  # else it has been removed or replaced since
            self.remove_reader(fd)  # uvloop keeps the poll that it has closed, and would reuse it
            self.add_reader(fd, callback, *args)


def _skip_peercert() -> None:
    """Keep aiofastnet from writing the server's certificate to a temporary file.

    It does so after each handshake, to fill in `peercert`, and hangs where it cannot: on a
    read-only root or a full disk. OpenSSL has verified the certificate by then, and nothing reads
    `peercert`.
    """
    engine = vars(import_module("aiofastnet.ssl_engine_direct"))
    no_file = nullcontext(SimpleNamespace(name="", write=len))
    no_decoding = SimpleNamespace(_test_decode_cert=lambda path: {})
    engine["tempfile"] = SimpleNamespace(NamedTemporaryFile=lambda **_: no_file)
    engine["ssl"] = SimpleNamespace(**vars(ssl) | {"_ssl": no_decoding})


def _pause_accepting() -> None:
    """Fix aiofastnet's pause when descriptors run out, which raises and so spins at full speed."""
    server = import_module("aiofastnet.api_utils").Server
    accept = getattr(server._accept_connection, "__wrapped__", server._accept_connection)

    @wraps(accept)
    def fixes(self: Any, sock: socket.socket) -> None:
        try:
            accept(self, sock)
        except AttributeError:  # it has called remove_reader on the socket, not on the loop
            loop = asyncio.get_running_loop()
            loop.remove_reader(sock.fileno())
            loop.call_later(1, lambda: self.is_serving() and self._start_serving_one_listener(sock))

    server._accept_connection = fixes


def new_loop() -> uvloop.Loop:
    faulty = aiofastnet.__version__ == FAULTY_AIOFASTNET
    if aiofastnet.OPENSSL_DYN_LIBS:
        if faulty:
            _skip_peercert()
            _pause_accepting()
        loop: uvloop.Loop = Loop()
    else:
        # OpenSSL is linked into this Python, as in uv's. aiofastnet would take a slower engine,
        # which in 1.2.0 raises whenever reading resumes. uvloop's own TLS only costs more memory.
        loop = uvloop.Loop()
    loop.set_exception_handler(_report)
    return loop


def run(main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(main)


def raise_open_file_limit() -> None:
    """Raise the soft limit, usually 1024. In HTTP/1.1 each watch holds two descriptors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses more than OPEN_MAX.
    for wanted in (hard, max(soft, 10240)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def steady_heap() -> None:
    """Keep glibc from giving back, and faulting in again, the memory of each piece of a list."""
    trim_threshold = -1
    mmap_threshold = -3
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 4 << 20)
        libc.mallopt(trim_threshold, 8 << 20)
        libc.malloc_trim(0)  # once, for what the imports have freed


def _report(_: object, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if isinstance(error, type):  # aiofastnet gives the class, for a peer that leaves in a handshake
        error = error()
    # A port scan, a TCP probe or a peer that vanishes is no fault of the proxy's.
    peer_failed = isinstance(error, OSError) and "socket" not in context
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        context["message"] = "out of open files, so new connections wait; raise the limit"
    write = log.debug if peer_failed else log.error
    write("event_loop_error", message=context["message"], **(describe(error) if error else {}))
