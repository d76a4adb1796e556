"""A self-signed certificate for a server on this machine or its own network."""

import ipaddress
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from antiphon.errors import SetupError

LIFETIME = timedelta(days=365)


def make_certificate(folder: Path, hosts: Sequence[str]) -> tuple[Path, Path]:
    """It is no authority, so trusting it trusts only these names."""
    certificate_path, key_path = folder.resolve() / "cert.pem", folder.resolve() / "key.pem"
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Antiphon")])
    try:
        names = x509.SubjectAlternativeName(map(_name, dict.fromkeys(("localhost", "127.0.0.1", "::1", *hosts))))
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + LIFETIME)
            .add_extension(names, critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        folder.mkdir(parents=True, exist_ok=True)
        for path in (certificate_path, key_path):
            if path.exists():
                raise SetupError(f"{path} exists. Remove it, or choose another folder with --out.")
        with open(os.open(key_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        certificate_path.write_bytes(certificate.public_bytes(pem))
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot make a certificate in {folder}: {error}") from error
    return certificate_path, key_path


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
