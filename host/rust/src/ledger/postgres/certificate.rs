//! What rustls does not tell of a certificate: its dates, and the key of one in X.509 version 1.

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};

const VERSION_TAG: u8 = 0xa0;
const UTC_TIME_TAG: u8 = 0x17;

pub(super) struct Certificate<'a> {
    pub(super) is_version_1: bool,
    validity: &'a [u8],
    key_info: Element<'a>,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        let signed = elements(elements(der).next()?.content).next()?;
        let mut fields = elements(signed.content).peekable();
        let is_version_1 = fields.next_if(|field| field.tag == VERSION_TAG).is_none();
        // The serial number, the algorithm and the issuer come first, and the subject between.
        let (validity, key_info) = (fields.nth(3)?.content, fields.nth(1)?);
        Some(Self { is_version_1, validity, key_info })
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let mut dates = elements(self.validity).map(|date| unix_seconds(&date));
        match (dates.next().flatten(), dates.next().flatten(), i64::try_from(now.as_secs())) {
            (Some(from), Some(_), Ok(now)) if now < from => Err(CertificateError::NotValidYet),
            (Some(_), Some(until), Ok(now)) if now > until => Err(CertificateError::Expired),
            (Some(_), Some(_), Ok(_)) => Ok(()),
            _ => Err(CertificateError::BadEncoding),
        }
    }

    pub(super) fn key_info(&self) -> SubjectPublicKeyInfoDer<'a> {
        self.key_info.whole.into()
    }

    pub(super) fn key_signed(&self, message: &[u8], signature: &[u8], by: &dyn SignatureVerificationAlgorithm) -> bool {
        let mut parts = elements(self.key_info.content).map(|part| part.content);
        // A bit string starts with its count of unused bits.
        let (Some(kind), Some([0, key @ ..])) = (parts.next(), parts.next()) else { return false };
        kind == &*by.public_key_alg_id() && by.verify_signature(key, message, signature).is_ok()
    }
}

struct Element<'a> {
    tag: u8,
    content: &'a [u8],
    whole: &'a [u8],
}

/// The DER elements that follow one another here, up to the first that is malformed.
fn elements(mut der: &[u8]) -> impl Iterator<Item = Element<'_>> {
    std::iter::from_fn(move || {
        let (tag, length, rest) = match *der {
            [tag, length @ 0..=0x7f, ref rest @ ..] | [tag, 0x81, length, ref rest @ ..] => (tag, length.into(), rest),
            [tag, 0x82, high, low, ref rest @ ..] => (tag, u16::from_be_bytes([high, low]).into(), rest),
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let whole = der.get(..der.len() - rest.len())?;
        der = rest;
        Some(Element { tag, content, whole })
    })
}

/// Reads `YYMMDDHHMMSSZ`, which is for 1950 to 2049, or `YYYYMMDDHHMMSSZ`.
fn unix_seconds(date: &Element<'_>) -> Option<i64> {
    let digits = date.content.strip_suffix(b"Z").filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    let (year, rest) = digits.split_at_checked(if date.tag == UTC_TIME_TAG { 2 } else { 4 })?;
    let number = |digits: &[u8]| digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0'));
    let [month, day, hour, minute, second] = rest.chunks(2).map(number).collect::<Vec<_>>().try_into().ok()?;
    let year = if date.tag == UTC_TIME_TAG { 1950 + (number(year) + 50) % 100 } else { number(year) };
    // With years that start in March, a leap day comes last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some(((days * 24 + hour) * 60 + minute) * 60 + second)
}

#[test]
fn dates_are_read_in_both_forms() {
    for (tag, text, seconds) in [
        (UTC_TIME_TAG, "700101000000Z", Some(0)),
        (UTC_TIME_TAG, "240229123456Z", Some(1_709_210_096)),
        (UTC_TIME_TAG, "491231235959Z", Some(2_524_607_999)),
        (0x18, "21000301000000Z", Some(4_107_542_400)),
        (UTC_TIME_TAG, "2402291234Z", None),
    ] {
        assert_eq!(unix_seconds(&Element { tag, content: text.as_bytes(), whole: &[] }), seconds, "{text}");
    }
}
