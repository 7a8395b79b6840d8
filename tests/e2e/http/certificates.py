"""Certificates for a server that speaks TLS on loopback."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder):
    """An authority's certificate, and the key and certificate that it gave to 127.0.0.1."""
    authority, server = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), serialization.Encoding.PEM

    def issue(name, key, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={it}") for it in ("authority", name))
        certificate = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
        return certificate.add_extension(extension, critical=False).sign(authority, hashes.SHA256()).public_bytes(pem)

    (folder / "authority.pem").write_bytes(issue("authority", authority, x509.BasicConstraints(True, None)))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    key = server.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(key + issue("server", server, address))
