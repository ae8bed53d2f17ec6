//! Amounts of memory and CPU.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// `number × unit` for a decimal such as `1.5`, exactly, rounded down.
pub(crate) fn scale_decimal(number: &str, unit: u64) -> Option<u64> {
    /// Further digits cannot change the result, and would overflow.
    const FRACTION_DIGITS_MAX: usize = 18;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|b| b.is_ascii_digit()) {
        return None;
    }
    let value =
        |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u128>().ok() };
    let fraction = &fraction[..fraction.len().min(FRACTION_DIGITS_MAX)];
    let part = value(fraction)? * u128::from(unit) / 10u128.pow(fraction.len() as u32);
    u64::try_from(value(whole)?.checked_mul(unit.into())?.checked_add(part)?).ok()
}

/// A size. As in Docker, every unit is a power of 1024: `1k`, `1kb` and `1KiB` are equal.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a size: write a number of bytes, or one with a unit, like 512k, 64m or 1.5g")]
pub struct InvalidBytes(String);

impl FromStr for Bytes {
    type Err = InvalidBytes;

    fn from_str(text: &str) -> Result<Self, InvalidBytes> {
        let invalid = || InvalidBytes(text.to_owned());
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) =
            lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
        let shift = match unit {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            "p" | "pb" | "pi" | "pib" => 50,
            _ => return Err(invalid()),
        };
        let number = number.trim_end();
        // A byte has no parts, so the point of `64.000` or `1.500` groups digits, or a unit is lost.
        let fraction = number.split_once('.').map_or("", |(_, fraction)| fraction);
        if shift == 0 && (fraction == "000" || fraction.contains(|digit| digit != '0')) {
            return Err(invalid());
        }
        scale_decimal(number, 1 << shift).map(Self).ok_or_else(invalid)
    }
}

/// Rounded for people: `512 B`, `1.5 GiB`.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.checked_ilog2().unwrap_or(0) / 10;
        let number = format!("{:.1}", self.0 as f64 / (1u64 << (10 * power)) as f64);
        f.pad(&format!("{} {}", number.trim_end_matches(".0"), UNITS[power as usize]))
    }
}

/// An amount of CPU, in billionths of a core.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NanoCpus(pub u64);

impl NanoCpus {
    pub const ONE_CORE: Self = Self(1_000_000_000);
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a number of CPUs: write it like 2 or 0.5")]
pub struct InvalidCpus(String);

impl FromStr for NanoCpus {
    type Err = InvalidCpus;

    fn from_str(text: &str) -> Result<Self, InvalidCpus> {
        scale_decimal(text.trim(), Self::ONE_CORE.0)
            .map(Self)
            .ok_or_else(|| InvalidCpus(text.to_owned()))
    }
}

/// In cores: `0.5`.
impl fmt::Display for NanoCpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = format!("{}.{:09}", self.0 / Self::ONE_CORE.0, self.0 % Self::ONE_CORE.0);
        f.pad(exact.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024_however_spelt() {
        for (typed, bytes) in [
            ("100", 100),
            ("2b", 2),
            ("2.0", 2),
            ("1K", 1024),
            ("64 MB", 64 << 20),
            ("1.5GiB", 3 << 29),
        ] {
            assert_eq!(typed.parse(), Ok(Bytes(bytes)), "{typed}");
        }
        for typed in ["", "m", "-1", "1,5g", "1e3", "1 000", "99999999p", "1.5", "64.000"] {
            assert!(typed.parse::<Bytes>().is_err(), "{typed}");
        }
        assert_eq!(Bytes(3 << 29).to_string(), "1.5 GiB");
        assert_eq!(Bytes(0).to_string(), "0 B");
    }

    #[test]
    fn cpus_are_exact() {
        for (typed, nanos, printed) in
            [("0.1", 100_000_000, "0.1"), (".50", 500_000_000, "0.5"), ("10", 10_000_000_000, "10")]
        {
            assert_eq!(typed.parse(), Ok(NanoCpus(nanos)));
            assert_eq!(NanoCpus(nanos).to_string(), printed);
        }
    }
}
