"""Opening a camera's stream, and naming the cause when that fails.

No message here includes the URL or the text of an exception that quotes it: both can hold a
password.
"""

import errno
import os
import re
import socket
import ssl
import time
from contextlib import suppress
from http.client import HTTPException, parse_headers
from urllib.parse import SplitResult, urlsplit

import av
from av.container import InputContainer

from clpd.errors import OptionError, VideoError
from clpd.video.options import CAMERA_SCHEMES, WatchOptions

TIMEOUT_SECONDS = 10.0
_DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_TLS_SCHEMES = "rtsps", "https"
_FFMPEG_OPTIONS = {
    # The default probing takes four seconds. The frame size is read from the first key frame.
    "analyzeduration": "500000",
    "fpsprobesize": "2",
    "allowed_media_types": "video",
    "buffer_size": str(2**22),  # bytes of a UDP socket's buffer, which must hold a key frame
    # A proxy from the environment would be sent the password. Omitting `httpproxy` from the
    # protocols also closes that route for rtsps://, which ignores the `http_proxy` option.
    "http_proxy": "none",
    "protocol_whitelist": "http,https,rtsp,rtsps,rtp,srtp,tcp,tls,udp,crypto",
}
# The challenges that FFmpeg's httpauth.c can answer.
_DIGEST_ALGORITHM = re.compile(r"(MD5|SHA-256|SHA-512-256)(-sess)?")
_CAUSES: dict[type[Exception], str] = {
    ConnectionRefusedError: "Connection refused. Check the port, and that streaming is enabled.",
    TimeoutError: "No response from the host. Check the host and the port.",
    av.HTTPForbiddenError: "Access forbidden (403). Check the user's permissions on the camera.",
    av.HTTPNotFoundError: "Stream not found (404). Check the path in the URL.",
    av.HTTPServerError: "The camera returned a server error (5xx). It may have too many clients.",
}
_TRANSPORT_INDEPENDENT_ERRORS = tuple[type[Exception], ...]([av.HTTPUnauthorizedError, *_CAUSES])


def check_camera(url: str, options: WatchOptions) -> None:
    """Raise OptionError if `url` or `ca_file` can never work, so that retrying is pointless."""
    if not url.startswith(CAMERA_SCHEMES):
        raise OptionError(f"A camera's URL must start with one of {', '.join(CAMERA_SCHEMES)}")
    try:
        address = urlsplit(url)
        is_valid = address.hostname and address.port != 0 and "@" not in address.fragment
    except ValueError:
        is_valid = False
    if not is_valid:
        raise OptionError(
            "A camera's URL has no valid host and port. Percent-encode any / ? # [ ] in a password."
        )
    if options.ca_file:
        _create_tls_context(options)


def _create_tls_context(options: WatchOptions) -> ssl.SSLContext:
    """Return a context that verifies as FFmpeg does. Raises OptionError for a bad `ca_file`."""
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
    except OSError as error:
        reason = "no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise OptionError(f"ca_file: cannot load {options.ca_file}: {reason}.") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if options.insecure_tls:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def connect_camera(url: str, options: WatchOptions) -> InputContainer:
    """Open the stream at `url`. Raises VideoError with the cause of a failure."""
    settings = _FFMPEG_OPTIONS | {"tls_verify": str(int(not options.insecure_tls))}
    # The TLS library in PyAV's wheel looks for authorities only where it was built.
    if ca_file := options.ca_file or ssl.get_default_verify_paths().cafile:
        settings["ca_file"] = str(ca_file)
    # UDP loses parts of frames, so it comes second. FFmpeg's own fallback needs status 461, and
    # cameras also reject TCP with other statuses or by answering with a UDP transport.
    for transport in ("tcp", "udp") if url.startswith("rtsp://") else ("tcp",):
        settings["rtsp_transport"], deadline = transport, time.monotonic() + TIMEOUT_SECONDS
        try:
            return av.open(url, "r", options=settings, timeout=TIMEOUT_SECONDS)
        except av.FFmpegError as error:
            # The RTSP demuxer reports a response that never comes as invalid data.
            if time.monotonic() >= deadline:
                message = f"No response within {TIMEOUT_SECONDS:g} s. Check the host and the port."
                raise VideoError(message) from None
            failure = error
            if isinstance(error, _TRANSPORT_INDEPENDENT_ERRORS):
                break
    raise VideoError(_describe_failure(failure, url, options))


def _describe_failure(error: av.FFmpegError, url: str, options: WatchOptions) -> str:
    for error_type, cause in _CAUSES.items():
        if isinstance(error, error_type):
            return cause
    address = urlsplit(url)
    port = address.port or _DEFAULT_PORTS[address.scheme]
    if isinstance(error, av.HTTPUnauthorizedError):
        return _describe_authentication_failure(address, port, options)
    if error.errno == errno.EINVAL and address.scheme == "rtsps" and "http_proxy" in os.environ:
        return "rtsps:// does not connect through http_proxy. Add the camera's host to no_proxy."
    # FFmpeg reports every failure of TLS and of name resolution as an I/O error.
    if error.errno == errno.EIO and (socket_cause := _probe_socket(address, port, options)):
        return socket_cause
    if isinstance(error, OSError):
        return f"Connection failed: {error.strerror}."
    return f"The response is not a video stream ({error.strerror}). Check the URL's path and port."


def _open_socket(address: SplitResult, port: int, options: WatchOptions) -> socket.socket:
    connection = socket.create_connection((address.hostname, port), TIMEOUT_SECONDS)
    if address.scheme not in _TLS_SCHEMES:
        return connection
    return _create_tls_context(options).wrap_socket(connection, server_hostname=address.hostname)


def _probe_socket(address: SplitResult, port: int, options: WatchOptions) -> str | None:
    """Connect again, and return the cause if name resolution or the TLS handshake fails."""
    try:
        _open_socket(address, port, options).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"Certificate rejected: {error.verify_message.rstrip('.')}. Set ca_file to its "
            "authority, or set insecure_tls to accept any certificate."
        )
    except ssl.SSLError as error:
        return f"TLS handshake failed ({error.reason}). Check that this port uses TLS."
    except socket.gaierror, UnicodeError:
        return "The host name does not resolve."
    except OSError:
        pass
    return None


def _describe_authentication_failure(address: SplitResult, port: int, options: WatchOptions) -> str:
    if address.password is None:
        return "Authentication required (401). Put user:password@ before the host in the URL."
    challenges: list[str] = []
    with suppress(OSError, HTTPException):
        challenges = _request_challenges(address, port, options)
    if challenges and not any(map(_is_challenge_supported, challenges)):
        return "Unsupported authentication method. Enable Digest or Basic on the camera."
    return "Wrong user name or password (401)."


def _request_challenges(address: SplitResult, port: int, options: WatchOptions) -> list[str]:
    """Return the WWW-Authenticate headers of the response to a request without credentials."""
    host = address.netloc.rpartition("@")[2]
    if address.scheme.startswith("rtsp"):
        request = f"DESCRIBE {address._replace(netloc=host).geturl()} RTSP/1.0\r\nCSeq: 1"
    else:
        target = address._replace(scheme="", netloc="").geturl() or "/"
        request = f"GET {target} HTTP/1.1\r\nHost: {host}"
    with _open_socket(address, port, options) as connection, connection.makefile("rb") as response:
        connection.sendall(f"{request}\r\n\r\n".encode())
        response.readline(1024)  # the status line
        return parse_headers(response).get_all("WWW-Authenticate", [])


def _is_challenge_supported(challenge: str) -> bool:
    scheme = challenge.partition(" ")[0].lower()
    algorithm = re.search(r'algorithm="?([\w-]+)', challenge)
    is_known_algorithm = not algorithm or bool(_DIGEST_ALGORITHM.fullmatch(algorithm[1]))
    return scheme == "basic" or (scheme == "digest" and is_known_algorithm)
