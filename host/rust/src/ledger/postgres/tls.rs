//! libpq's `sslmode` and certificate files, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Host, Parameters};
use super::certificate::Certificate;

const VERSION_1: &str = "the server's certificate is X.509 version 1, which cannot be verified; \
    issue it again with a `subjectAltName`";

pub(super) struct Tls {
    negotiation: SslMode,
    roots: Roots,
    checks_name: bool,
    allows_tls12: bool,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
}

enum Roots {
    Unchecked,
    System,
    File(PathBuf),
}

impl Tls {
    pub(super) fn new(given: &Parameters) -> Result<Self, String> {
        let text = |name| given.get(name).map(String::as_str);
        let mode =
            text("sslmode").unwrap_or(if text("sslrootcert") == Some("system") { "verify-full" } else { "prefer" });
        let negotiation = match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err("needs disable, allow, prefer, require, verify-ca or verify-full for `sslmode`".to_owned()),
        };
        let usual = |name| dirs::home_dir().map(|home| home.join(".postgresql").join(name)).filter(|it| it.exists());
        let roots = match (mode, text("sslrootcert"), usual("root.crt")) {
            ("disable", ..) | ("allow" | "prefer", None, _) | ("require", None, None) => Roots::Unchecked,
            ("verify-full", Some("system"), _) | ("verify-full", None, None) => Roots::System,
            // Anyone can get a public authority's certificate for some name.
            (_, Some("system"), _) => return Err("needs `sslmode=verify-full` with `sslrootcert=system`".to_owned()),
            (_, Some(file), _) => Roots::File(file.into()),
            (_, None, Some(file)) => Roots::File(file),
            (_, None, None) => return Err("needs `sslrootcert` with `sslmode=verify-ca`".to_owned()),
        };
        if !matches!(roots, Roots::Unchecked) && usual("root.crl").is_some() {
            return Err("cannot be used with `~/.postgresql/root.crl`: onceguard reads no revocation list".to_owned());
        }
        let allows_tls12 = match text("ssl_min_protocol_version").map(str::to_ascii_lowercase).as_deref() {
            None | Some("tlsv1" | "tlsv1.1" | "tlsv1.2") => true,
            Some("tlsv1.3") => false,
            Some(_) => return Err("needs TLSv1.2 or TLSv1.3 for `ssl_min_protocol_version`".to_owned()),
        };
        let identity = match (text("sslcert"), text("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err("needs both `sslcert` and `sslkey`, or neither".to_owned()),
        };
        Ok(Self { negotiation, roots, checks_name: mode == "verify-full", allows_tls12, identity })
    }

    pub(super) fn negotiation(&self, host: &Host) -> SslMode {
        if host.is_socket() { SslMode::Disable } else { self.negotiation }
    }

    /// The files are read each time, so that a renewed certificate needs no restart.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, String> {
        #[allow(deprecated, reason = "the provider with post-quantum key exchange is a long C build for every install")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let trusted = match &self.roots {
            Roots::Unchecked => None,
            Roots::System => Some(rustls_native_certs::load_native_certs().certs),
            Roots::File(file) => Some(certificates(file)?),
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { trusted, checks_name: self.checks_name, algorithms });
        let versions = if self.allows_tls12 { rustls::DEFAULT_VERSIONS } else { &[&rustls::version::TLS13][..] };
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let builder =
            builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(verifier);
        Ok(MakeRustlsConnect::new(match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, file)) => {
                // The parser's own errors can quote the file.
                let unusable = || format!("`{}` is not a readable, unencrypted PEM key for `sslcert`", file.display());
                let key = PrivateKeyDer::from_pem_file(file).map_err(|_| unusable())?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|_| unusable())?
            }
        }))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = std::fs::read(file).map_err(|error| format!("cannot read `{}`: {error}", file.display()))?;
    let found = CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or(format!("`{}` holds no PEM certificate", file.display()))
}

/// `openssl x509 -req` long made these by default, and rustls does not read them.
fn version_1(certificate: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::parse(certificate).ok().filter(Certificate::is_version_1)
}

#[derive(Debug)]
struct Verifier {
    /// With none, the connection is encrypted and the server is not identified.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        if version_1(certificate).is_some() {
            return Err(rustls::Error::General(VERSION_1.to_owned()));
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is often named as its own root, which rustls would refuse for being an authority.
        if trusted.contains(certificate) {
            Certificate::parse(certificate)?.check_dates(now)?;
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(old) = version_1(certificate) else {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        };
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| old.key_signed(message, signature.signature(), *algorithm)) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match version_1(certificate) {
            Some(old) => verify_tls13_signature_with_raw_key(message, &old.key_info()?, signature, &self.algorithms),
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
