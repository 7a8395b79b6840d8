//! Writes the same JSON as serde_json, with less work. serde_json tests every byte of every name and text for an
//! escape, which takes a seventh of a write's time when the host meters the guest's instructions with fuel.

use std::fmt::{Error, Write};

use serde::ser::{self, Serialize};

type Done = Result<(), Error>;

/// Appends a value's JSON. It reports no error, so use it only for the guard's own types and for parsed JSON.
pub fn append<T: Serialize + ?Sized>(out: &mut String, value: &T) {
    let _ = value.serialize(Writer { out, is_verbatim: false });
}

struct Writer<'a> {
    out: &'a mut String,
    /// serde_json hands over a number or a raw value as the one text of a struct whose name starts with `$`.
    is_verbatim: bool,
}

/// A list or an object that is being written.
struct Open<'a> {
    out: &'a mut String,
    is_empty: bool,
    /// The closing bracket. It is empty for a number or a raw value, which only arrives in the form of a struct.
    closing: &'static str,
}

/// Whether any of eight bytes is a control character, a quote or a backslash.
fn needs_escape(bytes: [u8; 8]) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let word = u64::from_ne_bytes(bytes);
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word;
    (below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1)) & (ONES * 0x80) != 0
}

fn quote(out: &mut String, text: &str) -> Done {
    out.reserve(text.len() + 2);
    out.push('"');
    let (words, _) = text.as_bytes().as_chunks();
    let (mut at, mut copied) = (0, 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        if at % 8 == 0 && words.get(at / 8).is_some_and(|word| !needs_escape(*word)) {
            at += 8;
            continue;
        }
        at += 1;
        let letter = match byte {
            b'"' | b'\\' => byte,
            0x20.. => continue,
            0x08 => b'b',
            0x0c => b'f',
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            _ => b'u',
        };
        out.push_str(text.get(copied..at - 1).ok_or(Error)?);
        out.push('\\');
        out.push(letter.into());
        if letter == b'u' {
            write!(out, "{byte:04x}")?;
        }
        copied = at;
    }
    out.push_str(text.get(copied..).ok_or(Error)?);
    out.push('"');
    Ok(())
}

/// The names of the guard's own fields and variants need no escapes.
fn name(out: &mut String, name: &str, ending: &str) {
    out.push('"');
    out.push_str(name);
    out.push_str(ending);
}

impl<'a> Writer<'a> {
    fn put(self, text: &str) -> Done {
        self.out.push_str(text);
        Ok(())
    }

    fn open(self, opening: &str, closing: &'static str) -> Result<Open<'a>, Error> {
        self.out.push_str(opening);
        Ok(Open { out: self.out, is_empty: true, closing })
    }

    fn in_variant(self, variant: &str) -> Self {
        self.out.push('{');
        name(self.out, variant, "\":");
        self
    }
}

impl Open<'_> {
    fn next(&mut self) -> &mut String {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(',');
        }
        self.out
    }

    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        value.serialize(Writer { out: self.out, is_verbatim: self.closing.is_empty() })
    }

    fn begin_field(&mut self, field: &str) {
        if !self.closing.is_empty() {
            name(self.next(), field, "\":");
        }
    }
}

macro_rules! scalars {
    ($($method:ident($kind:ty) => |$writer:ident, $value:ident| $body:expr;)*) => {
        $(fn $method(self, $value: $kind) -> Done {
            let $writer = self;
            $body
        })*
    };
}

impl<'a> ser::Serializer for Writer<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Open<'a>;
    type SerializeTuple = Open<'a>;
    type SerializeTupleStruct = Open<'a>;
    type SerializeTupleVariant = Open<'a>;
    type SerializeMap = Open<'a>;
    type SerializeStruct = Open<'a>;
    type SerializeStructVariant = Open<'a>;

    scalars! {
        serialize_bool(bool) => |to, flag| to.put(if flag { "true" } else { "false" });
        serialize_u8(u8) => |to, number| to.serialize_u64(number.into());
        serialize_u16(u16) => |to, number| to.serialize_u64(number.into());
        serialize_u32(u32) => |to, number| to.serialize_u64(number.into());
        serialize_u64(u64) => |to, number| to.put(itoa::Buffer::new().format(number));
        serialize_i8(i8) => |to, number| to.serialize_i64(number.into());
        serialize_i16(i16) => |to, number| to.serialize_i64(number.into());
        serialize_i32(i32) => |to, number| to.serialize_i64(number.into());
        serialize_i64(i64) => |to, number| to.put(itoa::Buffer::new().format(number));
        serialize_f32(f32) => |to, number| to.put(&serde_json::to_string(&number).or(Err(Error))?);
        serialize_f64(f64) => |to, number| to.put(&serde_json::to_string(&number).or(Err(Error))?);
        serialize_char(char) => |to, letter| quote(to.out, letter.encode_utf8(&mut [0; 4]));
        serialize_str(&str) => |to, text| if to.is_verbatim { to.put(text) } else { quote(to.out, text) };
        serialize_bytes(&[u8]) => |to, bytes| to.collect_seq(bytes);
        serialize_unit_struct(&'static str) => |to, _name| to.put("null");
    }

    fn serialize_unit(self) -> Done {
        self.put("null")
    }

    fn serialize_none(self) -> Done {
        self.put("null")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Done {
        name(self.out, variant, "\"");
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Done {
        let mut open = self.in_variant(variant).open("", "}")?;
        open.value(value)?;
        ser::SerializeSeq::end(open)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Open<'a>, Error> {
        self.open("[", "]")
    }

    fn serialize_tuple(self, _: usize) -> Result<Open<'a>, Error> {
        self.open("[", "]")
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Open<'a>, Error> {
        self.open("[", "]")
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Open<'a>, Error> {
        self.in_variant(variant).open("[", "]}")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Open<'a>, Error> {
        self.open("{", "}")
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Open<'a>, Error> {
        if name.starts_with('$') { self.open("", "") } else { self.open("{", "}") }
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Open<'a>, Error> {
        self.in_variant(variant).open("{", "}}")
    }
}

macro_rules! compounds {
    ($([$($compound:ident),+] $methods:tt)*) => { $($(compounds!(@one $compound $methods);)+)* };
    (@one $compound:ident { $($method:item)* }) => {
        impl ser::$compound for Open<'_> {
            type Ok = ();
            type Error = Error;

            $($method)*

            fn end(self) -> Done {
                self.out.push_str(self.closing);
                Ok(())
            }
        }
    };
}

compounds! {
    [SerializeSeq, SerializeTuple] {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
            self.next();
            self.value(value)
        }
    }
    [SerializeTupleStruct, SerializeTupleVariant] {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
            ser::SerializeSeq::serialize_element(self, value)
        }
    }
    [SerializeStruct, SerializeStructVariant] {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, field: &'static str, value: &T) -> Done {
            self.begin_field(field);
            self.value(value)
        }
    }
    [SerializeMap] {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
            let start = self.next().len();
            self.value(key)?;
            if self.out.as_bytes().get(start) != Some(&b'"') {
                self.out.insert(start, '"');
                self.out.push('"');
            }
            self.out.push(':');
            Ok(())
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
            self.value(value)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Serialize;
    use serde_json::value::RawValue;

    fn assert_same(value: impl Serialize) {
        assert_eq!(crate::base::json::text(&value), serde_json::to_string(&value).unwrap());
    }

    #[test]
    fn any_text_is_written_as_serde_json_writes_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let rare: Vec<char> = ('\0'..='\u{a2}').chain(['\u{2028}', '🙂']).collect();
        for _ in 0..5000 {
            let letters = 0..random.usize(..40);
            let text: String =
                letters.map(|_| if random.u8(..8) == 0 { rare[random.usize(..rare.len())] } else { 'a' }).collect();
            assert_same(BTreeMap::from([(&text, &text)]));
        }
    }

    #[test]
    fn so_is_every_shape() {
        #[derive(Serialize)]
        enum Shape {
            Unit,
            One(Option<i8>),
            Two(u64, f64),
            Named { empty: Vec<()>, numbered: BTreeMap<u8, char> },
        }
        let named = Shape::Named { empty: Vec::new(), numbered: [(1, '"'), (2, 'é')].into() };
        assert_same([Shape::Unit, Shape::One(None), Shape::One(Some(-1)), Shape::Two(u64::MAX, 1e21), named]);
        let text = r#"{"n": [123456789012345678901234567890, 1.10, -0, {}, true, null], "$": "\n"}"#;
        assert_same((crate::base::json::parse_checked(text).unwrap(), RawValue::from_string(text.to_owned()).unwrap()));
    }
}
