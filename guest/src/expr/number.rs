//! Exact decimal numbers. A number that an expression only passes on keeps its text, however many digits it has.

use std::cmp::Ordering;
use std::rc::Rc;

use super::value::Text;

const TOO_LARGE: &str = "the result has too many digits to be exact";

#[derive(Clone)]
pub enum Number<'a> {
    Int(i64),
    /// In JSON's syntax.
    Exact(Text<'a>),
    /// The result of a division such as `1.0 / 3.0`. It can be compared, but cannot be part of an expression's result.
    Rounded(f64),
}

/// `0.digits × 10^exponent`, with no zero at either end of the digits.
struct Digits {
    negative: bool,
    digits: String,
    exponent: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl<'a> Number<'a> {
    pub fn from_json(number: &'a serde_json::Number) -> Self {
        let text = number.as_str();
        text.parse().ok().filter(|_| text != "-0").map_or(Self::Exact(Text::Borrowed(text)), Self::Int)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(whole) = text.parse() {
            return Ok(Self::Int(whole));
        }
        let number: serde_json::Number = text.parse().map_err(|_| "the string is not a number")?;
        Ok(Self::exact(number.as_str()))
    }

    pub fn whole(value: i128) -> Self {
        i64::try_from(value).map_or_else(|_| Self::exact(&value.to_string()), Self::Int)
    }

    fn exact(text: &str) -> Self {
        Self::Exact(Text::Shared(Rc::from(text)))
    }

    pub fn text(&self) -> Result<String, String> {
        match self {
            Self::Rounded(_) => Err("a division was not exact; use int() to say how to round it".into()),
            _ => Ok(self.nearest_text()),
        }
    }

    /// What it costs to read this number, in steps of the budget.
    pub fn weight(&self) -> usize {
        match self {
            Self::Int(_) => 0,
            Self::Exact(text) => 4 + text.len() / 4,
            Self::Rounded(_) => 8,
        }
    }

    /// Written without a point or an exponent.
    pub fn is_int(&self) -> bool {
        match self {
            Self::Int(_) => true,
            Self::Exact(text) => !text.contains(['.', 'e', 'E']),
            Self::Rounded(_) => false,
        }
    }

    pub fn as_i64(&self) -> Option<i64> {
        match self {
            Self::Int(whole) => Some(*whole),
            _ => self.scaled().ok().filter(|(_, places)| *places == 0).and_then(|(whole, _)| whole.try_into().ok()),
        }
    }

    pub fn truncated(&self) -> Result<Self, String> {
        if self.is_int() {
            return Ok(self.clone());
        }
        let (units, places) = self.scaled()?;
        Ok(Self::whole(10_i128.checked_pow(places).map_or(0, |scale| units / scale)))
    }

    pub fn to_double(&self) -> Self {
        if self.is_int() { Self::exact(&format!("{}.0", self.nearest_text())) } else { self.clone() }
    }

    pub fn compare(&self, other: &Self) -> Result<Ordering, String> {
        if let (Self::Int(left), Self::Int(right)) = (self, other) {
            return Ok(left.cmp(right));
        }
        let (left, right) = (self.digits()?, other.digits()?);
        let magnitude = || (left.exponent, &left.digits).cmp(&(right.exponent, &right.digits));
        Ok(match (left.sign(), right.sign()) {
            (1, 1) => magnitude(),
            (-1, -1) => magnitude().reverse(),
            (left, right) => left.cmp(&right),
        })
    }

    pub fn calculate(&self, operation: Arithmetic, other: &Self) -> Result<Self, String> {
        if matches!(self, Self::Rounded(_)) || matches!(other, Self::Rounded(_)) {
            return self.approximate(operation, other);
        }
        let ((left, left_places), (right, right_places)) = (self.scaled()?, other.scaled()?);
        let places = left_places.max(right_places);
        let widen = |units: i128, from: u32| units.checked_mul(10_i128.checked_pow(places - from)?);
        let aligned = widen(left, left_places).zip(widen(right, right_places));
        let ints = self.is_int() && other.is_int();
        let (units, places) = match operation {
            Arithmetic::Divide | Arithmetic::Remainder if right == 0 => return Err("division by zero".into()),
            Arithmetic::Add => (aligned.and_then(|(left, right)| left.checked_add(right)), places),
            Arithmetic::Subtract => (aligned.and_then(|(left, right)| left.checked_sub(right)), places),
            Arithmetic::Multiply => (left.checked_mul(right), left_places + right_places),
            Arithmetic::Remainder => (aligned.and_then(|(left, right)| left.checked_rem(right)), places),
            Arithmetic::Divide if ints => (left.checked_div(right), 0),
            Arithmetic::Divide => match aligned.and_then(|(left, right)| exact_quotient(left, right)) {
                Some((units, places)) => (Some(units), places),
                None => return self.approximate(operation, other),
            },
        };
        let units = units.ok_or(TOO_LARGE)?;
        Ok(if ints { Self::whole(units) } else { Self::exact(&decimal_text(units, places)) })
    }

    fn approximate(&self, operation: Arithmetic, other: &Self) -> Result<Self, String> {
        let nearest = |number: &Self| number.nearest_text().parse::<f64>().map_err(|_| TOO_LARGE);
        let (left, right) = (nearest(self)?, nearest(other)?);
        let result = match operation {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
            Arithmetic::Remainder => left % right,
        };
        if result.is_finite() { Ok(Self::Rounded(result)) } else { Err(TOO_LARGE.into()) }
    }

    fn nearest_text(&self) -> String {
        match self {
            Self::Int(whole) => whole.to_string(),
            Self::Exact(text) => text.to_string(),
            Self::Rounded(value) => format!("{value:?}"),
        }
    }

    fn digits(&self) -> Result<Digits, String> {
        let text = self.nearest_text();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let exponent: i32 = exponent.parse().map_err(|_| "a number's exponent is out of range")?;
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = format!("{whole}{fraction}");
        let significant = all.trim_start_matches('0');
        Ok(Digits {
            negative: mantissa.starts_with('-'),
            digits: significant.trim_end_matches('0').to_owned(),
            exponent: i64::from(exponent) + significant.len() as i64 - fraction.len() as i64,
        })
    }

    /// The number as `units × 10^-places`.
    fn scaled(&self) -> Result<(i128, u32), String> {
        const MAX_PLACES: u32 = 400;
        if let Self::Int(whole) = self {
            return Ok((i128::from(*whole), 0));
        }
        let number = self.digits()?;
        if number.sign() == 0 {
            return Ok((0, 0));
        }
        let units = number.digits.parse::<i128>().map_err(|_| TOO_LARGE)? * i128::from(number.sign());
        let zeros = number.exponent - number.digits.len() as i64;
        let shift = u32::try_from(zeros.abs()).ok().filter(|shift| *shift <= MAX_PLACES).ok_or(TOO_LARGE)?;
        if zeros < 0 {
            return Ok((units, shift));
        }
        Ok((10_i128.checked_pow(shift).and_then(|scale| units.checked_mul(scale)).ok_or(TOO_LARGE)?, 0))
    }
}

impl Digits {
    fn sign(&self) -> i8 {
        match (self.digits.is_empty(), self.negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        }
    }
}

fn exact_quotient(mut dividend: i128, divisor: i128) -> Option<(i128, u32)> {
    let mut places = 0;
    while dividend.checked_rem(divisor)? != 0 {
        dividend = dividend.checked_mul(10)?;
        places += 1;
    }
    Some((dividend.checked_div(divisor)?, places))
}

fn decimal_text(units: i128, places: u32) -> String {
    let places = places as usize;
    let padded = format!("{:0>width$}", units.unsigned_abs(), width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    format!("{}{whole}.{:0<1}", if units < 0 { "-" } else { "" }, fraction.trim_end_matches('0'))
}
