"""The certificate of the relay. Helm sends its token only over TLS."""

import ssl
import tempfile
from datetime import UTC, datetime
from functools import cache
from ipaddress import ip_address

from gitsync.base import process


@cache
def loopback_tls() -> tuple[ssl.SSLContext, bytes]:
    """A server's context for 127.0.0.1, and its self-signed certificate. The key lasts as long as this process."""
    # Imported late, since a sync with nothing to do runs no helm.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=gitsync relay")
    valid = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(dir=process.scratch(), buffering=0) as file:  # the ssl module takes only files
        file.write(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        context.load_cert_chain(file.name)
    return context, certificate
