"""The clouds' token servers and front doors, on loopback. Each checks what it is sent as its
original does, and every secret and token holds CANARY."""

import base64
import json
import re
import subprocess
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from .dialects import CANARY
from .upstream import Upstream, whole

ROLE, REGION = "arn:aws:iam::123456789012:role/a+b", "eu-west-1"
SECRET = f"{CANARY}~+/&=%secret"
TENANT, CLIENT, ROBOT = "a-tenant", "a-client", "robot@a-project.iam.gserviceaccount.com"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_RESOURCE = "https://cognitiveservices.azure.com"


def botocore_authorization(request, key_id, secret, region=REGION):
    """What botocore would have sent, for the headers that the request says it signed."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    names = re.search(r"SignedHeaders=([^,]+)", request.headers["authorization"])[1].split(";")
    due = {name for name in request.headers if name.startswith("x-amz") or name == "host"}
    assert due <= set(names), names
    url = f"http://{request.headers['host']}{request.target}"
    own = AWSRequest(
        request.method, url, {name: request.headers[name] for name in names}, request.body
    )
    own.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(key_id, secret), "bedrock", region)
    signature = signer.signature(signer.string_to_sign(own, signer.canonical_request(own)), own)
    signer._inject_signature_to_request(own, signature)
    return own.headers["authorization"]


def unpadded(text):
    return base64.urlsafe_b64decode(text + "==")


def openssl(*arguments, given=b""):
    return subprocess.run(
        ["openssl", *arguments], input=given, capture_output=True, check=True
    ).stdout


class Issuer(Upstream):
    """All the token servers in one. `asked` lists the path of each request that got a token."""

    def __init__(self, folder, lifetime=3600):
        self.folder, self.lifetime = folder, lifetime
        self.asked, self.expiries = [], {}
        super().__init__(self.issue)
        self.base = f"http://127.0.0.1:{self.port}"
        self.identity_file = folder / "identity"
        self.identity_file.write_text(f"{CANARY}.identity.1\n")

    def service_account(self):
        """Writes its file."""
        self._pem, file = self.folder / "robot.pem", self.folder / "robot.json"
        self._pem.write_bytes(openssl("genrsa", "2048"))
        members = {"type": "service_account", "project_id": "a-project", "client_email": ROBOT}
        members |= {"private_key": self._pem.read_text(), "private_key_id": "k1"}
        file.write_text(json.dumps(members | {"token_uri": f"{self.base}/token"}, indent=2))
        return file

    def issue(self, request):
        path, query = urlsplit(request.target)[2:4]
        form = dict(parse_qsl(request.body.decode() or query))
        assert request.method == ("POST" if request.body else "GET")
        assert (
            not request.body
            or request.headers["content-type"] == "application/x-www-form-urlencoded"
        )
        token = f"{CANARY}/+{len(self.expiries)}"
        self.expiries[token] = time.time() + self.lifetime
        reply = {
            "/": self._sts,
            "/container": self._container,
            "/token": self._google,
            "/computeMetadata/v1/instance/service-accounts/default/token": self._google_metadata,
            f"/{TENANT}/oauth2/v2.0/token": self._entra,
            "/metadata/identity/oauth2/token": self._entra_metadata,
        }[path](request, form, token)
        self.asked.append(path)
        return whole(reply or {"access_token": token, "expires_in": self.lifetime})

    def _aws_key(self, token):
        expiry = (
            datetime.fromtimestamp(self.expiries[token], UTC).isoformat().replace("+00:00", "Z")
        )
        return {"AccessKeyId": "ASIA1", "SecretAccessKey": f"{token}-secret", "Expiration": expiry}

    def _sts(self, request, form, token):
        assert form == {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": ROLE,
            "RoleSessionName": "pacer",
            "WebIdentityToken": self.identity_file.read_text().strip(),
        }
        key = self._aws_key(token) | {"SessionToken": token}
        inner = "".join(f"<{name}>\n {value}\n</{name}>" for name, value in key.items())
        root = "AssumeRoleWithWebIdentityResponse"
        return f"<{root}><Credentials>{inner}</Credentials></{root}>".encode()

    def _container(self, request, form, token):
        assert request.headers["authorization"] == self.identity_file.read_text().strip()
        return json.dumps(self._aws_key(token) | {"Token": token}).replace("/", "\\/").encode()

    def _google(self, request, form, token):
        if form["grant_type"] == "refresh_token":
            assert (form["client_id"], form["client_secret"], form["refresh_token"]) == (
                CLIENT,
                SECRET,
                SECRET,
            )
            return
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        assert re.fullmatch(r"[\w.-]+", form["assertion"])
        header, claims, signature = form["assertion"].split(".")
        # RS256 has no random part, so signing again gives the same bytes.
        assert unpadded(signature) == openssl(
            "dgst", "-sha256", "-sign", self._pem, given=f"{header}.{claims}".encode()
        )
        assert json.loads(unpadded(header)) == {"alg": "RS256", "typ": "JWT", "kid": "k1"}
        claims = json.loads(unpadded(claims))
        assert (
            claims.pop("exp") - 3600 == claims["iat"] and abs(claims.pop("iat") - time.time()) < 300
        )
        assert claims == {
            "iss": ROBOT,
            "scope": GOOGLE_SCOPE,
            "aud": "https://oauth2.googleapis.com/token",
        }

    def _google_metadata(self, request, form, token):
        assert request.headers["metadata-flavor"] == "Google"

    def _entra(self, request, form, token):
        proof = (
            {"client_secret": SECRET}
            if "client_secret" in form
            else {
                "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
                "client_assertion": self.identity_file.read_text().strip(),
            }
        )
        assert form == proof | {
            "grant_type": "client_credentials",
            "client_id": CLIENT,
            "scope": f"{AZURE_RESOURCE}/.default",
        }

    def _entra_metadata(self, request, form, token):
        assert request.headers["metadata"] == "true"
        assert form == {"api-version": "2018-02-01", "resource": AZURE_RESOURCE}
        return {"access_token": token, "expires_in": str(self.lifetime)}

    def token_in(self, request):
        """The token of its own that a request bears or is signed with."""
        token = request.headers.get("x-amz-security-token")
        if token:
            assert request.headers["authorization"] == botocore_authorization(
                request, "ASIA1", f"{token}-secret"
            )
        else:
            scheme, token = request.headers["authorization"].split(" ")
            assert scheme == "Bearer"
        assert token in self.expiries
        return token
