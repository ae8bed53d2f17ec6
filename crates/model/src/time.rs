//! Points in wall-clock time, and lengths of time as people write them.

use std::{fmt, ops::Add, str::FromStr, time::Duration, time::SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{quantity::scale_decimal, text::serde_as_text};

/// Wall-clock time, in nanoseconds since 1970. RFC 3339 in JSON, a number on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const fn from_unix_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub const fn unix_nanos(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to `self`; zero if the clock went backwards.
    pub fn since(self, earlier: Self) -> Span {
        Span(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// The moment that lies `span` earlier.
    pub fn before(self, span: Span) -> Self {
        Self(self.0.saturating_sub_unsigned(span.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::default()
            + Span::from(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add_unsigned(span.0))
    }
}

/// RFC 3339 in UTC. A precision, as in `{:.3}`, fixes the digits after the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_nanosecond(self.0.into()).map_err(|_| fmt::Error)?.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a time: write it like 2026-01-31T12:00:00Z")]
pub struct InvalidTimestamp(String);

impl FromStr for Timestamp {
    type Err = InvalidTimestamp;

    fn from_str(text: &str) -> Result<Self, InvalidTimestamp> {
        let time = text.parse::<jiff::Timestamp>().ok();
        let nanos = time.and_then(|time| i64::try_from(time.as_nanosecond()).ok());
        nanos.map(Self).ok_or_else(|| InvalidTimestamp(text.to_owned()))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_i64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;

        impl serde::de::Visitor<'_> for TextOrNumber {
            type Value = Timestamp;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an RFC 3339 time")
            }

            fn visit_i64<E: serde::de::Error>(self, nanos: i64) -> Result<Timestamp, E> {
                Ok(Timestamp(nanos))
            }

            fn visit_u64<E: serde::de::Error>(self, nanos: u64) -> Result<Timestamp, E> {
                i64::try_from(nanos).map(Timestamp).map_err(E::custom)
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Timestamp, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(TextOrNumber)
    }
}

/// A length of time, written like `1m30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(MILLISECOND))
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(SECOND))
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }

    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

/// Go's notation, which Docker prints: `1h0m0s`, `1.5s`, `250ms`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = |nanos: u64, unit: u64| {
            let fraction = format!("{:0width$}", nanos % unit, width = unit.ilog10() as usize);
            format!("{}.{fraction}", nanos / unit)
                .trim_end_matches('0')
                .trim_end_matches('.')
                .to_owned()
        };
        let seconds = || decimal(self.0 % MINUTE, SECOND);
        f.pad(&match self.0 {
            0 => "0s".to_owned(),
            1..1000 => format!("{}ns", self.0),
            1000..MILLISECOND => format!("{}µs", decimal(self.0, 1000)),
            MILLISECOND..SECOND => format!("{}ms", decimal(self.0, MILLISECOND)),
            SECOND..MINUTE => format!("{}s", seconds()),
            MINUTE..HOUR => format!("{}m{}s", self.0 / MINUTE, seconds()),
            HOUR.. => format!("{}h{}m{}s", self.0 / HOUR, self.0 % HOUR / MINUTE, seconds()),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write a number and a unit, like 500ms, 10s, 1m30s or 2h")]
pub struct InvalidSpan(String);

impl FromStr for Span {
    type Err = InvalidSpan;

    fn from_str(text: &str) -> Result<Self, InvalidSpan> {
        parse_span(text.trim()).map(Self).ok_or_else(|| InvalidSpan(text.to_owned()))
    }
}

fn parse_span(mut rest: &str) -> Option<u64> {
    if rest == "0" {
        return Some(0);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let unit = match unit.trim() {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            "d" => 24 * HOUR,
            "w" => 7 * 24 * HOUR,
            _ => return None,
        };
        nanos = nanos.checked_add(scale_decimal(number, unit)?)?;
        if tail.is_empty() {
            return Some(nanos);
        }
        rest = tail;
    }
}

serde_as_text!(Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_as_docker_does() {
        for (typed, printed) in [
            ("0", "0s"),
            ("10s", "10s"),
            ("90s", "1m30s"),
            ("1m 30s", "1m30s"),
            ("1.5s", "1.5s"),
            (".25s", "250ms"),
            ("100ms", "100ms"),
            ("1500us", "1.5ms"),
            ("2h", "2h0m0s"),
            ("1d", "24h0m0s"),
        ] {
            let span: Span = typed.parse().unwrap();
            assert_eq!(span.to_string(), printed);
            assert_eq!(printed.parse(), Ok(span));
        }
    }

    #[test]
    fn a_duration_needs_a_unit_and_must_fit() {
        for typed in ["", "10", "s", "-1s", "1.2.3s", "1m30", "10 years", "99999999999h"] {
            assert!(typed.parse::<Span>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_timestamp_is_text_in_json() {
        let time = Timestamp::from_unix_nanos(1_500_000_000);
        let json = serde_json::to_string(&time).unwrap();
        assert_eq!(json, r#""1970-01-01T00:00:01.5Z""#);
        assert_eq!(serde_json::from_str::<Timestamp>(&json).unwrap(), time);
    }
}
