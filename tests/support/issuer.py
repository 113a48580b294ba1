"""An identity provider: it signs tokens, and publishes its keys on a loopback port."""

import threading
import time
import uuid

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from support.loopback import LoopbackServer, Reply

AUDIENCE = "tooldeck-tests"
_MAKERS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class IdentityProvider(LoopbackServer):
    """`reply` replaces its keys. While `gate` is clear, it keeps requests waiting."""

    def __init__(self, algorithm="ES256"):
        super().__init__()
        self.url, self.published, self.fetches, self.reply = f"{self.origin}/jwks", [], 0, None
        self.gate = threading.Event()
        self.gate.set()
        self.environment = {
            "TOOLDECK_JWKS_URL": self.url,
            "TOOLDECK_JWT_ISSUER": self.origin,
            "TOOLDECK_JWT_AUDIENCE": AUDIENCE,
        }
        self.rotate(algorithm)

    def __exit__(self, *error):
        self.gate.set()
        super().__exit__(*error)

    def rotate(self, algorithm="ES256", key_id=None, key=None):
        """Sign with a new key from now on, and publish it beside the others."""
        self.algorithm, self.key_id, self.key = algorithm, key_id or uuid.uuid4().hex, key or _MAKERS[algorithm]()
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.published.append({**public, "kid": self.key_id})

    def claims(self, subject, **changes):
        """A change to None leaves that claim out."""
        claims = {"iss": self.origin, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 3600, **changes}
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, subject, **changes):
        return jwt.encode(self.claims(subject, **changes), self.key, self.algorithm, {"kid": self.key_id})

    def handle(self, request):
        self.fetches += 1
        self.gate.wait()
        return self.reply or Reply({"keys": self.published})
