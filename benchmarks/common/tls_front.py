"""Puts TLS in front of the origin, with an nginx whose own cost is not counted."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .proxies import NGINX_CONFIG, Nginx

TLS = "ssl; ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;"


class TlsFront(Nginx):
    template = NGINX_CONFIG.replace("reuseport;", TLS)


@contextmanager
def behind_tls(folder: Path, origin_port: int) -> Iterator[tuple[int, Path]]:
    """Gives the port, and the certificate to trust."""
    folder.mkdir()
    command = (
        "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
        "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1,DNS:localhost "
        "-out cert.pem -keyout key.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with TlsFront.running(folder, origin_port) as front:
        yield front.port, folder / "cert.pem"
