//! What rustls does not tell of a certificate: its dates, and the key of one in X.509 version 1.

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::{TbsCertificate, Version};

pub(super) struct Certificate(TbsCertificate);

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let certificate = x509_cert::Certificate::from_der(der).or(Err(CertificateError::BadEncoding))?;
        Ok(Self(certificate.tbs_certificate))
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.0.version == Version::V1
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let (validity, now) = (self.0.validity, now.as_secs());
        if now < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet)
        } else if now > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    pub(super) fn key_info(&self) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
        self.0.subject_public_key_info.to_der().map(Into::into).or(Err(CertificateError::BadEncoding))
    }

    pub(super) fn key_signed(&self, message: &[u8], signature: &[u8], by: &dyn SignatureVerificationAlgorithm) -> bool {
        let (info, mut kind) = (&self.0.subject_public_key_info, Vec::new());
        // rustls names a kind of key by its identifier's content, without the tag and the length.
        info.algorithm.encode_value(&mut kind).is_ok()
            && kind == *by.public_key_alg_id()
            && info
                .subject_public_key
                .as_bytes()
                .is_some_and(|key| by.verify_signature(key, message, signature).is_ok())
    }
}
