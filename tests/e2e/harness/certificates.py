"""Throwaway certificates, made with the openssl program."""

import ssl
import subprocess


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self.file, self._key = self._make("authority")

    def _make(self, name, *options):
        cert, key = str(self._folder / f"{name}.pem"), str(self._folder / f"{name}.key")
        command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        files = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
        subprocess.run([*command.split(), *files, *options], check=True, capture_output=True)
        return cert, key

    def issue(self, names="IP:127.0.0.1,DNS:localhost"):
        """The paths of a server's certificate and key."""
        signer = ["-CA", self.file, "-CAkey", self._key]
        uses = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
        return self._make("server", *signer, *uses)

    def server_context(self, *names):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*names))
        return context

    def client_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.file)
        return context
