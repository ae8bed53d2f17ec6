//! Reads the options of Docker's log drivers.
//!
//! Invariant: an option that nothing here has asked for is reported.

use regex_lite::RegexBuilder;

use super::{
    Address, Choice, Compression, DRIVERS, Files, LogPlan, Receiver, Remark, SYSLOG_SOCKET,
    SyslogFormat, TlsFiles,
};
use crate::{quantity::Bytes, spec::Logging, suggest::nearest};

/// Unlike Docker's, the default is bounded: a chatty task must not fill its node's disk.
const FILE_BYTES: u64 = 20 << 20;
const FILES: u32 = 5;

/// The leader compiles a pattern in its loop.
const PATTERN_BYTES_MAX: usize = 64 << 10;

const SYSLOG_PORT: u16 = 514;
const DAEMON: u8 = 3;

/// By number. Four have no name in Docker.
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
    "ftp", "12", "13", "14", "15", "local0", "local1", "local2", "local3", "local4", "local5",
    "local6", "local7",
];

const NEVER_WAITS: &str = "a task never waits for a receiver, and its log files are the buffer";

pub(super) fn read(logging: &Logging) -> Result<LogPlan, Vec<Remark>> {
    let driver = logging.driver.as_deref().unwrap_or("json-file");
    let mut options = Options { logging, asked: Vec::new(), faults: Vec::new(), idle: Vec::new() };
    let ships = ["syslog", "journald", "gelf"].contains(&driver);
    let receiver = match driver {
        "syslog" => Some(options.syslog()),
        "journald" => Some(Receiver::Journald),
        "gelf" => options.gelf(),
        _ => None,
    };
    let files = options.files(driver, ships);
    let labels = options.choice("labels", "labels-regex");
    let env = options.choice("env", "env-regex");
    let tag = if ships { options.text("tag") } else { None };
    options.pacing(ships);
    if DRIVERS.contains(&driver) && driver != "none" {
        options.report_the_rest(driver, ships);
    }
    let Options { faults, idle, .. } = options;
    let tag = tag.unwrap_or("{{.ID}}").to_owned();
    let plan = LogPlan { files, receiver, tag, labels, env, idle };
    if faults.is_empty() { Ok(plan) } else { Err(faults) }
}

struct Options<'a> {
    logging: &'a Logging,
    asked: Vec<&'static str>,
    faults: Vec<Remark>,
    idle: Vec<Remark>,
}

fn remark(option: &str, complaint: impl Into<String>) -> Remark {
    Remark { option: option.to_owned(), complaint: complaint.into() }
}

/// With the spellings that dockerd takes.
fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

fn size(text: &str) -> Option<u64> {
    match text {
        "-1" => Some(u64::MAX),
        size => size.parse::<Bytes>().ok().map(|size| size.0).filter(|size| *size > 0),
    }
}

impl<'a> Options<'a> {
    /// An empty value is none, as in Docker.
    fn text(&mut self, key: &'static str) -> Option<&'a str> {
        self.asked.push(key);
        self.logging.options.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn get<T>(
        &mut self,
        key: &'static str,
        wanted: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(key)?;
        let value = parse(text);
        if value.is_none() {
            // An address with a login in it is not one that is taken, and must not be shown.
            let shown = if text.contains('@') { "wrong".to_owned() } else { format!("{text:?}") };
            self.faults.push(remark(key, format!("is {shown}, and must be {wanted}")));
        }
        value
    }

    fn pass_over(&mut self, key: &str, why: &str) {
        self.idle.push(remark(key, format!("has no effect: {why}")));
    }

    fn files(&mut self, driver: &str, ships: bool) -> Files {
        // Docker's names for the copy that it keeps beside another driver.
        let cache = ["cache-max-size", "cache-max-file", "cache-compress"];
        let sets = [Some(["max-size", "max-file", "compress"]), ships.then_some(cache)];
        let (mut bytes, mut count, mut compress) = (None, None, None);
        for [bytes_key, count_key, compress_key] in sets.into_iter().flatten() {
            let positive = |text: &str| text.parse::<u32>().ok().filter(|count| *count > 0);
            bytes = bytes.or(self.get(bytes_key, "a size", size));
            count = count.or(self.get(count_key, "1 or more", positive));
            compress = compress.or(self.get(compress_key, "true or false", flag));
        }
        if ships && self.get("cache-disabled", "true or false", flag) == Some(true) {
            self.pass_over("cache-disabled", "lines are sent from the files on the node");
        }
        // Docker keeps one file when only a size is given.
        let is_single = bytes.is_some() && !ships && driver != "local";
        Files {
            enabled: driver != "none",
            bytes_max: bytes.unwrap_or(FILE_BYTES),
            count_max: count.unwrap_or(if is_single { 1 } else { FILES }),
            compress: compress.unwrap_or(false),
        }
    }

    fn choice(&mut self, list: &'static str, pattern: &'static str) -> Choice {
        let names = self.text(list).into_iter().flat_map(|names| names.split(','));
        let compile = |text| RegexBuilder::new(text).size_limit(PATTERN_BYTES_MAX).build().ok();
        Choice {
            names: names.map(|name| name.trim().to_owned()).collect(),
            pattern: self.get(pattern, "a regular expression", compile),
        }
    }

    fn pacing(&mut self, ships: bool) {
        let known = |mode| ["blocking", "non-blocking"].contains(&mode).then_some(mode);
        if self.get("mode", "blocking or non-blocking", known) == Some("blocking") && ships {
            self.pass_over("mode", NEVER_WAITS);
        }
        if self.get("max-buffer-size", "a size", size).is_some() {
            self.pass_over("max-buffer-size", NEVER_WAITS);
        }
    }

    fn syslog(&mut self) -> Receiver {
        let forms = "udp://HOST:PORT, tcp://HOST:PORT, tcp+tls://HOST:PORT or unix:///PATH";
        let given = self.get("syslog-address", forms, |it| Address::parse(it, Some(SYSLOG_PORT)));
        let address = given.unwrap_or_else(|| Address::Unix(SYSLOG_SOCKET.to_owned()));
        let wanted = "a name such as daemon, user or local0, or a number up to 23";
        let facility = self.get("syslog-facility", wanted, |text| {
            let named = (0..).zip(FACILITIES).find(|(_, name)| *name == text);
            named.map(|(number, _)| number).or(text.parse::<u8>().ok().filter(|it| *it < 24))
        });
        let wanted = "rfc3164, rfc5424 or rfc5424micro";
        let format = self.get("syslog-format", wanted, |text| match text {
            "rfc3164" => Some(SyslogFormat::Rfc3164),
            "rfc5424" => Some(SyslogFormat::Rfc5424),
            "rfc5424micro" => Some(SyslogFormat::Rfc5424Micro),
            _ => None,
        });
        Receiver::Syslog {
            tls: self.tls(matches!(address, Address::Tls(_))),
            address,
            facility: facility.unwrap_or(DAEMON),
            format: format.unwrap_or(SyslogFormat::Local),
        }
    }

    fn tls(&mut self, is_used: bool) -> TlsFiles {
        let keys = ["syslog-tls-ca-cert", "syslog-tls-cert", "syslog-tls-key"];
        let absolute = |path: &str| path.starts_with('/').then(|| path.to_owned());
        let paths = keys.map(|key| self.get(key, "an absolute path on the node", absolute));
        let skips = self.get("syslog-tls-skip-verify", "true or false", flag) == Some(true);
        if !is_used {
            let given = keys.into_iter().zip(&paths).filter(|(_, path)| path.is_some());
            for key in given.map(|(key, _)| key).chain(skips.then_some("syslog-tls-skip-verify")) {
                self.pass_over(key, "the address does not start with tcp+tls://");
            }
            return TlsFiles::default();
        }
        if skips {
            let complaint = "is not supported; name the receiver's CA in syslog-tls-ca-cert";
            self.faults.push(remark("syslog-tls-skip-verify", complaint));
        }
        let [roots, certificate, key] = paths;
        match (&certificate, &key) {
            (Some(_), None) => self.faults.push(remark("syslog-tls-cert", "needs syslog-tls-key")),
            (None, Some(_)) => self.faults.push(remark("syslog-tls-key", "needs syslog-tls-cert")),
            _ => {}
        }
        TlsFiles { roots, identity: certificate.zip(key) }
    }

    fn gelf(&mut self) -> Option<Receiver> {
        let forms = "udp://HOST:PORT or tcp://HOST:PORT";
        if self.text("gelf-address").is_none() {
            self.faults.push(remark("gelf-address", format!("is missing; give it as {forms}")));
        }
        let address = self.get("gelf-address", forms, |text| {
            Address::parse(text, None).filter(|it| matches!(it, Address::Udp(_) | Address::Tcp(_)))
        });
        let level = self.get("gelf-compression-level", "a number from -1 to 9", |it| match it {
            "-1" => Some(6),
            level => level.parse::<u8>().ok().filter(|level| *level <= 9),
        });
        let effort = level.unwrap_or(1);
        let kind = self.get("gelf-compression-type", "gzip, zlib or none", |text| match text {
            "gzip" => Some(Compression::Gzip(effort)),
            "zlib" => Some(Compression::Zlib(effort)),
            "none" => Some(Compression::None),
            _ => None,
        });
        for key in ["gelf-tcp-max-reconnect", "gelf-tcp-reconnect-delay"] {
            if self.get(key, "a number", |text| text.parse::<u64>().ok()).is_some() {
                self.pass_over(key, "a node tries again for as long as it has lines to send");
            }
        }
        let address = address?;
        let compression = match (&address, kind) {
            (Address::Udp(_), kind) => kind.unwrap_or(Compression::Gzip(effort)),
            (_, Some(Compression::Gzip(_) | Compression::Zlib(_))) => {
                self.faults.push(remark("gelf-compression-type", "is for UDP only; take it out"));
                Compression::None
            }
            (_, None | Some(Compression::None)) => Compression::None,
        };
        if level.is_some() && compression == Compression::None {
            self.pass_over("gelf-compression-level", "the lines are not compressed");
        }
        Some(Receiver::Gelf { address, compression })
    }

    /// A slip in an address's key would send lines to the wrong place, so it is a fault.
    fn report_the_rest(&mut self, driver: &str, ships: bool) {
        for key in self.logging.options.keys().filter(|key| !self.asked.contains(&key.as_str())) {
            let hint = nearest(key, self.asked.iter().copied())
                .map_or(String::new(), |meant| format!("; did you mean {meant}?"));
            if ships {
                self.faults.push(remark(key, format!("is not one of the {driver} driver's{hint}")));
            } else {
                self.idle.push(remark(key, format!("has no effect with {driver}{hint}")));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_has_dockerds_spellings() {
        let read = ["True", "1", "t", "FALSE", "0", "f", "yes"].map(super::flag);
        assert_eq!(read[..], [[Some(true); 3].as_slice(), &[Some(false); 3], &[None]].concat());
    }
}
