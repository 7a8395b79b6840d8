//! Room in the component's data for a policy, which `onceguard policy seal` fills by overwriting bytes of the file.
//!
//! | Offset | Bytes   | Content |
//! |--------|---------|---------|
//! | 0      | 32      | The marker `<<onceguard-sealed-policy:7f3a>>`, which stands once in an unsealed file. |
//! | 32     | 4       | The version of this layout, little-endian: 1. |
//! | 36     | 4       | The policy's length in bytes, little-endian; 0 when nothing is sealed. |
//! | 40     | 262,144 | The policy, as UTF-8 TOML, then spaces. |
//!
//! The bytes lie unbroken in one data segment. A sealer finds the marker, checks the version and that the length is
//! 0, and writes the length and the text. The file keeps its size, so nothing else in it changes.

use crate::base::diagnostic::Diagnostic;

/// Names the sealed policy in diagnostics and in the log.
pub const NAME: &str = "sealed policy";
const LAYOUT: u32 = 1;
const ROOM: usize = 256 << 10;

#[repr(C)]
struct Seal {
    /// What a sealer searches the file for. No code here may compare it with a constant, which would be a second copy.
    marker: [u8; 32],
    layout: [u8; 4],
    length: [u8; 4],
    text: [u8; ROOM],
}

/// The empty room is filled with spaces, because a linker may leave a run of zeros out of the file.
static SEAL: Seal = Seal {
    marker: *b"<<onceguard-sealed-policy:7f3a>>",
    layout: LAYOUT.to_le_bytes(),
    length: [0; 4],
    text: [b' '; ROOM],
};

pub fn policy() -> Result<Option<&'static str>, Diagnostic> {
    // Otherwise the compiler would know that the length is 0, and drop the rest.
    let seal = std::hint::black_box(&SEAL);
    read(seal.layout, seal.length, &seal.text)
}

pub fn read(layout: [u8; 4], length: [u8; 4], room: &[u8]) -> Result<Option<&str>, Diagnostic> {
    let text = room.get(..u32::from_le_bytes(length) as usize).and_then(|bytes| str::from_utf8(bytes).ok());
    match text.filter(|_| u32::from_le_bytes(layout) == LAYOUT) {
        Some(text) => Ok(Some(text).filter(|text| !text.is_empty())),
        None => Err(Diagnostic::plain(
            "the policy sealed in this component is damaged",
            Some("seal it again with `onceguard policy seal`".into()),
        )),
    }
}
